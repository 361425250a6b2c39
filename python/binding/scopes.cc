// Scopes, which Python may try to end in any order, on any thread, or never.
//
// Each thread's are a list that this file owns. Python has only their numbers, so no scope ends
// out of turn because an object was collected.
#include <atomic>

#include "python/binding/binding.h"

namespace lockstep::python {
namespace {

struct OpenScope {
  int64_t number;
  std::string effect;  // Tells it from scopes under which a function would trace otherwise.
  std::shared_ptr<void> held;
  OpenScope* outer;
  int64_t micro_batches = 0;  // Above zero for a StepScope.
};

std::atomic<int64_t> scopes_opened = 0;
// A thread that ends with open scopes leaks them, since what they would restore may be gone.
thread_local OpenScope* innermost = nullptr;
thread_local int64_t scope_floor = 0;  // Python may close only those above this number.

template <typename Scope, typename... Arguments>
int64_t Open(std::string effect, Arguments&&... arguments) {
  auto held = std::make_shared<Scope>(std::forward<Arguments>(arguments)...);
  innermost = new OpenScope{++scopes_opened, std::move(effect), std::move(held), innermost};
  return innermost->number;
}

void CloseAbove(int64_t number) {
  while (innermost != nullptr && innermost->number > number)
    delete std::exchange(innermost, innermost->outer);
}

OpenScope& Find(int64_t number) {
  OpenScope* scope = innermost;
  while (scope != nullptr && scope->number != number) scope = scope->outer;
  Require(scope != nullptr, ErrorKind::kFailedPrecondition,
          "this scope has ended, or was entered on another thread");
  Require(number > scope_floor, ErrorKind::kFailedPrecondition,
          "this scope was entered outside the function that Lockstep is calling");
  return *scope;
}

void Close(int64_t number) {
  const bool in_turn = &Find(number) == innermost;
  CloseAbove(number - 1);
  Require(in_turn, ErrorKind::kFailedPrecondition,
          "a scope ended before one that was entered inside it, so both have now ended");
}

int64_t OpenStep(uint64_t seed, int64_t done, int64_t micro_batches) {
  StepCounter counter(seed, done);
  const int64_t number = Open<StepScope>("", counter, micro_batches);
  innermost->micro_batches = micro_batches;
  return number;
}

// A context manager. Ctrl-C can raise between any two steps of Python code, so were this written in
// Python, a scope could stay open for good.
struct PythonScope {
  void Enter() {
    const int64_t before = scopes_opened;
    try {
      numbers.push_back(nb::cast<int64_t>(open()));
    } catch (...) {
      CloseAbove(before);
      throw;
    }
  }

  int64_t Number() const {
    Require(!numbers.empty(), ErrorKind::kFailedPrecondition,
            "this scope is not open; use it in a `with` statement");
    return numbers.back();
  }

  void Exit() {
    Close(Number());
    numbers.pop_back();
  }

  nb::callable open;
  std::vector<int64_t> numbers;
};

void BeginMicroBatch(int64_t number, int64_t index) {
  const OpenScope& scope = Find(number);
  Require(scope.micro_batches > 0, "this scope is no step");
  static_cast<StepScope*>(scope.held.get())->BeginMicroBatch(index);
}

// The open scopes' effects, the innermost step's number or zero, and its micro-batches.
std::tuple<std::string, int64_t, int64_t> DescribeScopes() {
  std::string effects;
  const OpenScope* step = nullptr;
  for (const OpenScope* scope = innermost; scope != nullptr; scope = scope->outer) {
    if (!scope->effect.empty()) absl::StrAppend(&effects, scope->effect, ";");
    if (step == nullptr && scope->micro_batches > 0) step = scope;
  }
  return {effects, step ? step->number : 0, step ? step->micro_batches : 1};
}

}  // namespace

CallbackScope::CallbackScope() : outer_floor_(std::exchange(scope_floor, scopes_opened)) {}

CallbackScope::~CallbackScope() { CloseAbove(std::exchange(scope_floor, outer_floor_)); }

void BindScopes(nb::module_& module) {
  nb::class_<PythonScope>(module, "Scope")
      .def(nb::init<nb::callable>())
      .def_ro("_open", &PythonScope::open)
      .def("_number", &PythonScope::Number)
      .def("__enter__",
           [](const nb::object& self) {
             nb::cast<PythonScope&>(self).Enter();
             return self;
           })
      .def("__exit__", [](PythonScope& self, const nb::args& /*raised*/) { self.Exit(); });
  module.def("open_no_grad", [] { return Open<NoGradScope>("no_grad"); })
      .def("open_no_sync", [] { return Open<NoSyncScope>(""); })
      .def("open_module", [](const std::string& path) { return Open<ModuleScope>(path, path); })
      .def("open_autocast",
           [](const std::string& effect, DType dtype, bool o2, bool keep_weight_copies,
              const std::vector<std::string>& white_list,
              const std::vector<std::string>& black_list) {
             return Open<amp::AutocastScope>(
                 effect, amp::AutocastOptions{dtype, o2 ? amp::Level::kO2 : amp::Level::kO1,
                                              keep_weight_copies, white_list, black_list});
           })
      .def("open_step", &OpenStep)
      .def("begin_micro_batch", &BeginMicroBatch)
      .def("describe_scopes", &DescribeScopes);
}

}  // namespace lockstep::python
