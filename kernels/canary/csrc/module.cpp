// Importing this empty module loads the library, which registers the operators in ops.cpp.
// No other file includes Python's headers, so another Python recompiles only this one.
#include <Python.h>

PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
  return PyModule_Create(&module);
}
