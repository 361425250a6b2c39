#include "ops/profile.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/memory/accelerator.h"
#include "core/scoped.h"
#include "core/timeline.h"
#include "ops/core/op.h"
#include "ops/watch/kernel_watcher.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;
using Entry = Profile::Entry;

thread_local Profile* current = nullptr;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Cheaper to make than their text.
std::vector<int64_t> KeyOf(std::span<const kernels::Array> inputs) {
  std::vector<int64_t> key;
  for (const kernels::Array& input : inputs) {
    key.push_back(-1 - static_cast<int64_t>(input.dtype));
    key.insert(key.end(), input.extents.begin(), input.extents.end());
  }
  return key;
}

std::string TypesOf(std::span<const kernels::Array> inputs) {
  return absl::StrJoin(inputs, ", ", [](std::string* out, const kernels::Array& input) {
    input ? absl::StrAppend(out, TensorType{input.dtype, ToShape(input.extents)})
          : absl::StrAppend(out, "_");
  });
}

std::vector<Entry> SlowestFirst(const auto& map) {
  std::vector<Entry> entries;
  entries.reserve(map.size());
  for (const auto& [key, entry] : map) entries.push_back(entry);
  std::ranges::stable_sort(entries, std::greater(), &Entry::seconds);
  return entries;
}

}  // namespace

std::vector<Entry> Profile::Entries() const { return SlowestFirst(entries_); }

std::string Profile::Report() const {
  constexpr size_t kSlowest = 20;
  constexpr size_t kInputsWidth = 72;
  const auto scopes = static_cast<double>(std::max<int64_t>(1, scopes_));
  std::string text;
  const auto add_table = [&](std::span<const Entry> entries) {
    absl::StrAppend(&text, "\n        ms  share    calls  GFLOP/s  op\n");
    for (const Entry& e : entries) {
      absl::StrAppendFormat(
          &text, "%10.3f %5.1f%% %8.0f %8s  %s%s\n", 1e3 * e.seconds / scopes,
          seconds_ > 0 ? 100 * e.seconds / seconds_ : 0, static_cast<double>(e.calls) / scopes,
          e.flops > 0 ? absl::StrFormat("%.0f", e.flops / e.seconds / 1e9) : "", e.op,
          e.inputs.empty() ? "" : absl::StrCat("(", e.inputs.substr(0, kInputsWidth), ")"));
    }
  };
  const std::vector<Entry> entries = Entries();
  std::map<std::string, Entry> ops;
  Entry& rest = ops[""] = {.op = "(between ops)", .seconds = seconds_};
  for (const Entry& entry : entries) {
    Entry& total = ops.try_emplace(entry.op, Entry{entry.op}).first->second;
    total.calls += entry.calls;
    total.seconds += entry.seconds;
    total.flops += entry.flops;
    rest.seconds = std::max(0.0, rest.seconds - entry.seconds);
  }
  text = absl::StrFormat("Profile: %.3f ms, the mean of %d\n", 1e3 * seconds_ / scopes, scopes_);
  add_table(SlowestFirst(ops));
  add_table(std::span(entries).first(std::min(kSlowest, entries.size())));
  return text;
}

ProfileScope::ProfileScope(Profile& profile) : outer_(std::exchange(current, &profile)) {}

ProfileScope::~ProfileScope() {
  ++current->scopes_;
  current->seconds_ += SecondsSince(start_);
  current = outer_;
}

void RunKernel(const OpDef& op, const Call& call, std::string_view module) {
  const timeline::EventScope span(timeline::Lane::kOps, op.name, module);
  const uint32_t writes = op.inputs == OpDef::kVariadic && op.writes != 0 ? ~0U : op.writes;
  const ScopedValue running(kernels::CurrentOp(), {op.name, module, call.in, call.out, writes});
  if (KernelWatcher* watcher = KernelWatcher::Current()) return watcher->Run(op, call, module);
  if (current == nullptr) return op.kernel(call);
  Accelerator* const accelerator = AcceleratorOf(CurrentDevice());
  if (accelerator) accelerator->Synchronize();
  const Clock::time_point start = Clock::now();
  op.kernel(call);
  if (accelerator) accelerator->Synchronize();
  const double seconds = SecondsSince(start);
  Entry& entry = current->entries_[{&op, KeyOf(call.in)}];
  if (entry.calls == 0) entry = {std::string(op.name), TypesOf(call.in)};
  ++entry.calls;
  entry.seconds += seconds;
  if (op.flops) entry.flops += op.flops(call);
}

}  // namespace lockstep
