"""DLPack's structs in ctypes, to read our capsules and to make other producers' by hand."""

import ctypes as c

LEGACY, VERSIONED = b"dltensor", b"dltensor_versioned"
READ_ONLY, IS_COPIED = 1, 2


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Legacy(c.Structure):
    _fields_ = (("tensor", Tensor), ("context", c.c_void_p), ("deleter", c.c_void_p))


class Versioned(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", c.c_void_p),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    )


_new = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))


def contents(capsule, name):
    """The struct in a capsule that has this name. It lives as long as the capsule."""
    return (Versioned if name == VERSIONED else Legacy).from_address(_pointer(capsule, name))


class Producer:
    """Describes a float64 NumPy array, with any of the tensor's fields replaced."""

    def __init__(self, array, name=VERSIONED, major=1, flags=0, **changes):
        fields = {"data": array.ctypes.data, "device_type": 1, "code": 2, "bits": 64, "lanes": 1, "shape": array.shape}
        fields |= {"ndim": len(changes.get("shape") or array.shape)} | changes
        for key in ("shape", "strides"):
            fields[key] = (c.c_int64 * len(fields[key]))(*fields[key]) if fields.get(key) else None
        self.array, self.name, self.tensor = array, name, Tensor(**fields)
        self.managed = Versioned(major, 0, None, None, flags, self.tensor) if name == VERSIONED else Legacy(self.tensor)

    def __dlpack_device__(self):
        return self.tensor.device_type, self.tensor.device_id

    def __dlpack__(self, **options):
        return _new(c.addressof(self.managed), self.name, None)
