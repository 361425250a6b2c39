// The extension module lockstep._core, and how its errors become exceptions.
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
