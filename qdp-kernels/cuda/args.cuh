// The kernels' arguments and a circuit's tables. The files in src define them and describe their fields, and the build
// generates structs.cuh from those files.
#pragma once
#include "complex.cuh"

// The counterparts of src/fields.rs.
template <typename T>
using Ptr = T*;
template <typename T>
using ConstPtr = const T*;

#include "structs.cuh"
