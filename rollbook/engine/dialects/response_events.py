"""A finished response, as the events that would have built it."""

from collections.abc import Iterator

from rollbook.engine.dialects.wire import Json


def events_of(response: Json) -> Iterator[Json]:
    begun: Json = {**response, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield {"type": "response.created", "response": begun}
    yield {"type": "response.in_progress", "response": begun}
    for index, item in enumerate(response["output"]):
        empty = {key: type(item[key])() for key in ("content", "summary", "arguments") if key in item}
        added = {**item, **empty, "status": "in_progress"}
        yield {"type": "response.output_item.added", "output_index": index, "item": added}
        place = {"item_id": item["id"], "output_index": index}
        if item["type"] == "function_call":
            whole = {"name": item["name"], "arguments": item["arguments"]}
            yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
            yield {"type": "response.function_call_arguments.done", **place, **whole}
        for part in item.get("summary", ()):
            yield from _part("reasoning_summary_part", "reasoning_summary_text", part, {**place, "summary_index": 0})
        for part in item.get("content", ()):
            yield from _part("content_part", part["type"], part, {**place, "content_index": 0})
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _part(part_name: str, text_name: str, part: Json, place: Json) -> Iterator[Json]:
    text_place = {**place, "logprobs": []} if "logprobs" in part else place
    yield {"type": f"response.{part_name}.added", **place, "part": {**part, "text": ""}}
    yield {"type": f"response.{text_name}.delta", **text_place, "delta": part["text"]}
    yield {"type": f"response.{text_name}.done", **text_place, "text": part["text"]}
    yield {"type": f"response.{part_name}.done", **place, "part": part}
