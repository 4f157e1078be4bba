"""What Kafka's own shell scripts run."""

import subprocess

import rollbook
from rollbook.infra.local_kafka.jars import KAFKA_VERSION, find_jars, find_java
from tests.support.needs import unavailable


def kafka_tool(name, folder):
    """A binary release has the tools' jar. A broker that Maven fetched does not, so it is fetched into `folder`."""
    try:
        java, jars = find_java(), find_jars()
        if not any(jars.glob("kafka-tools-[0-9]*.jar")):
            copy = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
            options = f"-Dartifact=org.apache.kafka:kafka-tools:{KAFKA_VERSION}", "-DoutputDirectory=tools"
            subprocess.run(["mvn", "--batch-mode", "--quiet", copy, *options], cwd=folder, check=True)
    except (rollbook.ConfigurationError, OSError, subprocess.CalledProcessError) as error:
        unavailable(f"Kafka's tools cannot be had: {error}")
    return [str(java), "-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*:{folder}/tools/*", f"org.apache.kafka.tools.{name}"]
