"""Passes arrays between the real NumPy and sheaf through both DLPack structs. Takes the path of libdlpack_bridge.so."""

import ctypes
import sys
import weakref
from typing import Any

import numpy as np

TYPES = {"?": "bool", "u1": "u8", "i4": "i32", "i8": "i64", "f2": "f16", "f4": "f32", "f8": "f64"}
NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
USED_NAMES = {versioned: b"used_" + name for versioned, name in NAMES.items()}


def declare(function: Any, result: Any, *arguments: Any) -> Any:
    function.restype, function.argtypes = result, arguments
    return function


bridge = ctypes.PyDLL(sys.argv[1])
declare(bridge.take, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_bool)
declare(bridge.lend, ctypes.c_void_p, ctypes.c_bool)
declare(bridge.describe, ctypes.c_char_p)
declare(bridge.zero, ctypes.c_char_p)
api = ctypes.pythonapi
pointer_in = declare(api.PyCapsule_GetPointer, ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
rename = declare(api.PyCapsule_SetName, ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
new_capsule = declare(api.PyCapsule_New, ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)


def give(array: Any, versioned: bool) -> str:
    """Hands sheaf the array, and returns its error, if any."""
    capsule = array.__dlpack__(max_version=(1, 0) if versioned else None)
    error: str = bridge.take(pointer_in(capsule, NAMES[versioned]), versioned).decode()
    if not error:
        rename(capsule, USED_NAMES[versioned])
    return error


class Held:
    """The tensor that sheaf holds, as a producer."""

    def __init__(self, versioned: bool) -> None:
        self.versioned = versioned

    def __dlpack__(self, **_: Any) -> Any:
        return new_capsule(bridge.lend(self.versioned), NAMES[self.versioned], None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)


def check_round_trip(code: str, view: Any, versioned: bool) -> None:
    array = view(np.arange(1, 25).astype(code).reshape(2, 3, 4))
    expected = " ".join([TYPES[code], str(list(array.shape)), *(str(int(x)) for x in array.flat)])
    assert give(array, versioned) == ""
    assert bridge.describe().decode() == expected, (bridge.describe(), expected)
    back = np.from_dlpack(Held(versioned))
    assert back.dtype == array.dtype and np.array_equal(back, array)
    assert bridge.zero() == b"" and not array.any() and not back.any()
    alive = weakref.ref(array)
    del array
    bridge.drop()
    assert alive() is not None, "the export must keep NumPy's memory"
    del back
    assert alive() is None, "both deleters must have run"


def main() -> None:
    views = [lambda a: a, lambda a: a.T, lambda a: a[1, ::2, 1:], lambda a: a[1, 2, 3, ...], lambda a: a[:, :0]]
    for versioned in (False, True):
        for code in TYPES:
            for view in views:
                check_round_trip(code, view, versioned)
        assert "negative" in give(np.arange(3)[::-1], versioned)
        assert "int16" in give(np.zeros(3, "i2"), versioned)
    assert give(np.broadcast_to(np.arange(2), (2, 2)), True) == ""
    assert bridge.describe() == b"i64 [2, 2] 0 1 0 1" and b"read-only" in bridge.zero()
    assert not np.from_dlpack(Held(True)).flags.writeable
    bridge.drop()
    print(f"check_dlpack: {2 * len(TYPES) * len(views)} round trips through NumPy {np.__version__} shared their memory")


if __name__ == "__main__":
    main()
