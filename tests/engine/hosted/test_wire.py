import json
import random

import numpy as np
import pytest

from rollbook.engine.portable import wire

IMAGE = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
ARRAYS = [IMAGE, IMAGE[::-1, ::2], IMAGE.T, np.zeros((0, 3)), np.array(2.5), np.array([True, False])]
ARRAYS += [np.array([1, 2], ">i4"), np.array([np.nan, np.inf], np.float16), np.broadcast_to(np.float32(1), (3, 2))]


def sent(value):
    return wire.decode(bytearray(b"".join(wire.encode(value))))


@pytest.mark.parametrize("array", ARRAYS)
def test_an_array_keeps_its_type_shape_and_values(array):
    _, found = sent([np.ones(3, np.uint8), {"in": array}])
    np.testing.assert_array_equal(found["in"], array, strict=True)
    assert found["in"].flags.writeable and found["in"].flags.aligned


def test_plain_values_arrive_as_json_has_them():
    value = {"text": "é\ud800", "pair": (1, None), "scalar": np.float32(0.5), "flag": np.bool_(True), 3: 2**70}
    assert sent(value) == {"text": "é\ud800", "pair": [1, None], "scalar": 0.5, "flag": True, "3": 2**70}
    assert sent(b"ab").tolist() == [97, 98]


def test_an_image_is_not_copied():
    assert np.shares_memory(np.asarray(wire.encode(IMAGE)[1]), IMAGE)


def test_a_tensor_arrives_as_an_array():
    torch = pytest.importorskip("torch")
    assert sent(torch.ones(2, requires_grad=True)).tolist() == [1, 1]


@pytest.mark.parametrize("value", [{1}, np.array(["a"]), np.array([None]), np.array([1j]), object()])
def test_other_values_are_refused(value):
    with pytest.raises(TypeError, match="cannot be sent"):
        wire.encode([value])


def test_deep_nesting_is_refused():
    value = []
    for _ in range(100_000):
        value = [value]
    with pytest.raises(ValueError, match="too deeply"):
        wire.encode(value)


@pytest.mark.parametrize(
    "entry", [["O", [1], 0], ["<f8", [9], 0], ["<f8", [-1], 0], ["<f8", [1], -8], ["<f8", [2**70], 0], 5, ["?!", [], 0]]
)
def test_a_false_array_is_refused(entry):
    text = json.dumps({"$array": entry}).encode()
    with pytest.raises(ValueError):
        wire.decode(wire.LENGTH.pack(len(text)) + text + bytes(8))


def test_damage_raises_nothing_but_value_errors():
    whole, draw, refused = b"".join(wire.encode({"a": ARRAYS})), random.Random(0), 0
    for _ in range(3000):
        data = bytearray(whole[: draw.choice([None, draw.randrange(1, len(whole))])])
        data[draw.randrange(len(data))] = draw.choice(b'0-9[]{}",.e\xff')
        try:
            wire.decode(data)
        except ValueError:
            refused += 1
    assert refused > 1000
