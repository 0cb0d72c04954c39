"""One C++ source for all of a program's kernels. Inductor would spend a call of the compiler on each."""

import re
from collections.abc import Mapping

INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)

# Given a count, torch's loader of integers for AVX2 copies even a whole vector to the stack in two halves, and the
# processor stalls on reading them as one. That made a step with dropout up to twice as slow.
INTEGER_LOAD = "at::vec::Vectorized<int32_t>::loadu("
LOAD_INTEGERS = """
static inline auto load_integers(const void* start, int64_t count = at::vec::Vectorized<int32_t>::size()) {
    using Vector = at::vec::Vectorized<int32_t>;
    return count == Vector::size() ? Vector::loadu(start) : Vector::loadu(start, count);
}
"""

# Inductor reads a vector as another type by copying each value. Tuned for Intel's AVX-512, gcc does just that, where it
# otherwise sees that nothing need move.
BIT_CAST = re.compile(
    r"__at_align__ (std::array<.*>) (\w+);\s*for .*\s*{\s*\2\[i\] = c10::bit_cast<\w+>\((\w+)\[i\]\);\s*}"
)
SAME_MEMORY = r"auto& \2 = reinterpret_cast<\1&>(\3);"

# Shapes are fixed, so every argument is a tensor. Inductor's loader expects a module named `kernel`, and leaves the
# address of its function from a tensor to its data in the environment.
BINDINGS = """
static void* (*data_of)(PyObject*);

template <typename... Pointers, size_t... Index>
static void pass_tensors(void (*kernel)(Pointers...), PyObject* const* tensors, std::index_sequence<Index...>) {
    kernel(static_cast<Pointers>(data_of(tensors[Index]))...);
}

template <typename... Pointers>
static PyObject* call(void (*kernel)(Pointers...), PyObject* const* tensors, Py_ssize_t count) {
    try {
        if (count != sizeof...(Pointers)) throw std::runtime_error("a kernel was given the wrong number of tensors");
        pass_tensors(kernel, tensors, std::index_sequence_for<Pointers...>{});
        Py_RETURN_NONE;
    } catch (const std::exception& error) {
        PyErr_SetString(PyExc_RuntimeError, error.what());
        return nullptr;
    }
}

template <auto Kernel>
static PyObject* bound(PyObject*, PyObject* const* tensors, Py_ssize_t count) { return call(Kernel, tensors, count); }

#define METHOD(name) {#name, (PyCFunction)(void (*)())bound<name::kernel>, METH_FASTCALL, nullptr},
static PyMethodDef methods[] = {METHODS {}};
static PyModuleDef module_of_kernels = {PyModuleDef_HEAD_INIT, "kernel", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_kernel() {
    auto address = std::strtoull(std::getenv("_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"), nullptr, 10);
    data_of = reinterpret_cast<decltype(data_of)>(address);
    return PyModule_Create(&module_of_kernels);
}
"""


def library_source(kernels: Mapping[str, str]) -> str:
    """A Python module with a function for each name. Each source defines a C function `kernel`."""
    includes = dict.fromkeys(line for source in kernels.values() for line in INCLUDE.findall(source))
    bodies = "\n".join(f"namespace {name} {{\n{INCLUDE.sub('', source)}\n}}" for name, source in kernels.items())
    bodies = BIT_CAST.sub(SAME_MEMORY, bodies)
    return "\n".join(
        [
            *includes,
            "#include <Python.h>",
            LOAD_INTEGERS * (INTEGER_LOAD in bodies),  # a build without vectors does not know the type
            bodies.replace('extern "C"', "static").replace(INTEGER_LOAD, "load_integers("),
            BINDINGS.replace("METHODS", " ".join(f"METHOD({name})" for name in kernels)),
        ]
    )
