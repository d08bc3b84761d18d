// Tensors and their pybind11 conversions, without the modules, optimisers and data loaders of torch's C++ front end.
#pragma once

#include <torch/csrc/python_headers.h>

#include <torch/csrc/utils/pybind.h>
#include <torch/types.h>
