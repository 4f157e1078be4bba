"""The gates on the pages that an episode saw, whatever its source."""

from collections.abc import Iterable, Iterator


def later_pages(searched: Iterable[int], timestep: int) -> Iterator[str]:
    return (f"G5:search_page_gt_timestep:{page}>{timestep}" for page in searched if page > timestep)


def gaps(first: int, last: int, count: int) -> Iterator[str]:
    if first != 1 or count != last:
        yield f"G5:checkout_pages_not_contiguous:{first}-{last}/{count}"


def wrong_end(last: int, timestep: int) -> Iterator[str]:
    if last != timestep:
        yield f"G5:checkout_max_page_ne_timestep:{last}!={timestep}"
