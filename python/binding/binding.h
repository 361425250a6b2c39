// What the parts of the extension module share: how Lockstep's types cross into Python and back.
//
// The module is private to the package. Names, defaults and checks that Python can make are in
// python/lockstep/, and _core.pyi there lists what is bound here.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <memory>
#include <new>

#include "lockstep.h"

namespace lockstep::python {

namespace nb = nanobind;

void BindTensors(nb::module_& module);
void BindOps(nb::module_ ops);
void BindScopes(nb::module_& module);
void BindModules(nb::module_& module);
void BindTraining(nb::module_& module);
void BindPrograms(nb::module_& module);

// None is an undefined tensor.
using MaybeTensor = std::optional<Tensor>;

// A text, and perhaps a second.
using TextPair = std::pair<std::string, std::optional<std::string>>;
std::vector<Text> TextsOf(const std::vector<TextPair>& pairs);

// For text that need not be whole UTF-8, such as a model's.
nb::str LenientText(std::string_view text);

// The library has scopes of its own open around a callback, and scopes must end in reverse order.
// So while this lives, Python cannot close an earlier scope, and it closes any that are left open.
class [[nodiscard]] CallbackScope {
 public:
  CallbackScope();
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;
  ~CallbackScope();

 private:
  int64_t outer_floor_;
};

// A reference that may be copied and dropped without the GIL.
std::shared_ptr<PyObject> Share(nb::handle object);

// Every Python function that the library calls goes through this, with the GIL held.
nb::object CallBack(nb::handle function, const nb::tuple& arguments);

// Tensor and Dim are classes written in Python, whose `_handle` is a capsule with the C++ value.
template <typename T>
struct PythonClass {
  static inline PyTypeObject* type = nullptr;

  static bool Unwrap(nb::handle object, T& value) noexcept {
    if (type == nullptr || PyObject_TypeCheck(object.ptr(), type) == 0) return false;
    const nb::object capsule = nb::getattr(object, "_handle", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), typeid(T).name()) == 0) return false;
    value = *static_cast<T*>(PyCapsule_GetPointer(capsule.ptr(), typeid(T).name()));
    return true;
  }

  static nb::handle Wrap(const T& value) noexcept {
    if (type == nullptr) return {};
    const T* const copy = new (std::nothrow) T(value);
    if (copy == nullptr) return PyErr_NoMemory();
    const nb::capsule capsule(copy, typeid(T).name(),
                              [](void* held) noexcept { delete static_cast<T*>(held); });
    nb::object object = nb::steal(PyType_GenericAlloc(type, 0));
    if (!object.is_valid() || PyObject_SetAttrString(object.ptr(), "_handle", capsule.ptr()) != 0)
      return {};
    return object.release();
  }
};

}  // namespace lockstep::python

namespace nanobind::detail {

template <>
struct type_caster<lockstep::Tensor> {
  using Class = lockstep::python::PythonClass<lockstep::Tensor>;
  NB_TYPE_CASTER(lockstep::Tensor, const_name("Tensor"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return Class::Unwrap(source, value);
  }

  static handle from_cpp(const Value& tensor, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return tensor.defined() ? Class::Wrap(tensor) : none().release();
  }
};

// A known length is an int.
template <>
struct type_caster<lockstep::Dim> {
  using Class = lockstep::python::PythonClass<lockstep::Dim>;
  NB_TYPE_CASTER(lockstep::Dim, const_name("int | Dim"))

  bool from_python(handle source, uint8_t flags, cleanup_list* cleanup) noexcept {
    if (Class::Unwrap(source, value)) return true;
    make_caster<int64_t> number;
    if (!number.from_python(source, flags, cleanup)) return false;
    value = number.value;
    return true;
  }

  static handle from_cpp(const Value& dim, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return dim.is_constant() ? handle(PyLong_FromLongLong(dim.value())) : Class::Wrap(dim);
  }
};

// By its name.
template <>
struct type_caster<lockstep::DType> {
  NB_TYPE_CASTER(lockstep::DType, const_name("DType"))

  bool from_python(handle source, uint8_t flags, cleanup_list* cleanup) noexcept {
    make_caster<std::string> name;
    if (!name.from_python(source, flags, cleanup)) return false;
    const std::optional<Value> dtype = lockstep::ParseDType(name.value);
    if (dtype) value = *dtype;
    return dtype.has_value();
  }

  static handle from_cpp(Value dtype, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    const std::string_view name = lockstep::NameOf(dtype);
    return PyUnicode_FromStringAndSize(name.data(), std::ssize(name));
  }
};

// In place of nanobind's own, which would not go through CallBack.
template <typename Result, typename... Arguments>
struct type_caster<std::function<Result(Arguments...)>> {
  NB_TYPE_CASTER(std::function<Result(Arguments...)>, const_name("Callable"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (PyCallable_Check(source.ptr()) == 0) return false;
    value = [function = lockstep::python::Share(source)](Arguments... arguments) {
      const gil_scoped_acquire gil;
      const object result = lockstep::python::CallBack(
          function.get(), nanobind::make_tuple(std::forward<Arguments>(arguments)...));
      return cast<Result>(result);
    };
    return true;
  }

  static handle from_cpp(const Value& function, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return cpp_function(function).release();
  }
};

}  // namespace nanobind::detail
