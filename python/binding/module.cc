// The extension module lockstep._core, and how its errors become exceptions.
#include <cxxabi.h>
#include <unistd.h>

#include "python/binding/binding.h"

namespace lockstep::python {
namespace {

void RaiseInPython(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object raised =
        nb::module_::import_("lockstep.errors")
            .attr("_from_library")(static_cast<int>(error.kind()), LenientText(error.what()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

std::shared_ptr<PyObject> Share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            const nb::gil_scoped_acquire gil;
            Py_DECREF(held);
          }};
}

nb::object CallBack(nb::handle function, const nb::tuple& arguments) {
  const CallbackScope scope;
  PyObject* result = nullptr;
  try {
    result = PyObject_CallObject(function.ptr(), arguments.ptr());
  } catch (const abi::__forced_unwind&) {
    // Python is ending, and kills this daemon thread. The destructors above would need the GIL.
    for (;;) pause();
  }
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

std::vector<Text> TextsOf(const std::vector<TextPair>& pairs) {
  std::vector<Text> texts;
  for (const auto& [first, second] : pairs) texts.push_back({first, second});
  return texts;
}

nb::str LenientText(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

}  // namespace lockstep::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  namespace python = lockstep::python;
  static bool is_loaded = false;  // nanobind would abort.
  lockstep::Require(!std::exchange(is_loaded, true), "a process can import lockstep only once");
  // A graph that holds a callback which holds the graph is never collected.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(python::RaiseInPython);
  python::BindTensors(module);
  python::BindOps(module.def_submodule("ops"));
  python::BindScopes(module);
  python::BindModules(module);
  python::BindTraining(module);
  python::BindPrograms(module);
}
