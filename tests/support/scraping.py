"""A monitored process's endpoints, read with Prometheus's own parser."""

import http.client
from contextlib import closing
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families


def get(url, path):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


class Scrape:
    def __init__(self, text):
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    @classmethod
    def of(cls, url):
        status, text = get(url, "/metrics")
        assert status == 200
        return cls(text)

    def by(self, name, *labels, **where):
        """The sums of a metric by some labels. A single label's values are the keys themselves."""
        sums = {}
        for sample in self.samples:
            if sample.name == f"rollbook_{name}" and where.items() <= sample.labels.items():
                key = sample.labels[labels[0]] if len(labels) == 1 else tuple(map(sample.labels.get, labels))
                sums[key] = sums.get(key, 0) + sample.value
        return sums

    def total(self, name, **where):
        """None if there is no such series."""
        return self.by(name, **where).get(())
