#include "static/exec/footprint.h"

#include <set>

#include "static/exec/memory_plan.h"
#include "static/pipeline/jobs.h"
#include "static/pipeline/messages.h"

namespace lockstep::ir {
namespace {

using distributed::Job;

int64_t BytesOf(const Value& value, const DimValues& lengths) {
  return TensorType{value.type.dtype, ToShape(Evaluate(value.type.shape, lengths))}.bytes();
}

// Offloaded state counts as resident if any op but a fetch or a store touches it.
void MeasureState(const StaticProgram& program, Footprint& footprint) {
  const std::vector<ValueId> roots = program.Roots();
  std::map<ValueId, bool> resident;
  for (const Instruction& instruction : program.instructions) {
    for (const ValueId id : instruction.inputs) {
      if (id == kAbsent || instruction.op->IsView() ||
          program.values[roots[id]].source != Source::kState)
        continue;
      resident[roots[id]] |= !instruction.op->streams_state || !program.values[roots[id]].offloaded;
    }
  }
  for (const auto& [id, held] : resident) {
    const Value& value = program.values[id];
    (held ? footprint.state[value.kind] : footprint.offloaded) += value.type.bytes();
  }
}

void MeasureEffort(const StaticProgram& program, const DimValues& lengths, int stages,
                   Footprint& footprint) {
  for (const Instruction& instruction : program.instructions) {
    const OpDef& op = *instruction.op;
    if (op.IsView() || instruction.stage == stages) continue;
    const Job::Kind backward = instruction.deferred ? Job::kWeights : Job::kBackward;
    const bool forward = stages == 1 || instruction.role == Role::kForward;
    Effort& effort =
        instruction.frequency == Frequency::kStep
            ? footprint.update
            : footprint.jobs[{forward ? Job::kForward : backward, instruction.stage, 0}];
    const std::vector<kernels::Array> in = program.ArraysOf(instruction.inputs, lengths);
    const std::vector<kernels::Array> out = program.ArraysOf(instruction.outputs, lengths);
    const Attrs attrs = instruction.attrs.Resolve(lengths);
    const Call call{kernels::BackendFor(Device::kCpu), in, out, attrs};
    if (op.flops) effort.flops += op.flops(call);
    if (op.sends) effort.sent += op.sends(call);
    const auto bytes = [](const kernels::Array& array) {
      return array.size() * SizeOf(array.dtype);
    };
    if (&op == &SendOp()) effort.sent += static_cast<double>(bytes(in[0]));
    if (op.stages) footprint.staging = std::max(footprint.staging, op.stages(call));
    // An op may take a little of a large array, as an embedding does, so the smaller side counts.
    int64_t read = 0;
    int64_t written = 0;
    for (const kernels::Array& array : in) read += bytes(array);
    for (const kernels::Array& array : out) written += bytes(array);
    if (!op.flops && !op.sends && !op.has_effects)
      effort.touched +=
          static_cast<double>(out.empty() ? read : written + std::min(read, 2 * written));
  }
}

int64_t PeakOfOne(const StaticProgram& program, const DimValues& lengths) {
  const MemoryPlan plan = PlanMemory(program, lengths);
  std::set<ValueId> outside;
  for (const auto& [name, id] : program.outputs) outside.insert(plan.roots[id]);
  int64_t bytes = plan.arena_bytes;
  for (const ValueId id : outside) {
    if (program.values[id].source == Source::kResult) bytes += BytesOf(program.values[id], lengths);
  }
  return bytes;
}

// Follows Pipeline::Step: a job's results stay until their last reader has run, and its messages
// arrive a job ahead. With several batches in flight, nothing makes a stage wait for the next. So
// all that it sends may stay to the end, as the outputs do.
int64_t PeakOfPipeline(const StaticProgram& program, const DimValues& lengths, int stages,
                       PipelineSchedule kind, int64_t in_flight) {
  const JobPrograms jobs = CutIntoJobs(program, stages);
  const std::vector<ValueId> roots = program.Roots();
  const auto bytes = [&](ValueId id) {
    const Value& root = program.values[roots[id]];
    return root.source == Source::kResult ? BytesOf(root, lengths) : 0;
  };
  struct Change {
    int64_t received = 0;
    int64_t running = 0;
    int64_t kept = 0;  // Negative if it frees more than it gives.
  };
  std::map<std::pair<Job::Kind, int>, Change> changes;
  std::map<ValueId, Change*> last_readers;  // By root.
  std::vector<std::pair<Job::Kind, int>> order;
  for (const auto& [key, job] : jobs.by_stage) order.push_back(key);
  std::ranges::sort(order, {}, [](const auto& key) {
    return std::pair(key.first, key.first == Job::kForward ? key.second : -key.second);
  });
  for (const auto& key : order) {
    const JobProgram& job = jobs.by_stage.at(key);
    Change& change = changes[key];
    change.running = PeakOfOne(job.program, lengths);
    for (const Message& message : job.receives) change.received += bytes(message.value);
    for (const ValueId id : job.gives) {
      if (last_readers.try_emplace(roots[id], &change).second &&
          std::ranges::count(job.receives, roots[id], &Message::value) == 0)
        change.kept += bytes(id);
    }
    for (const ValueId id : job.takes) last_readers[roots[id]] = &change;
  }
  int64_t outputs = 0;  // That other ranks give.
  if (in_flight > 1) {
    for (const auto& [key, job] : jobs.by_stage) {
      for (const Message& message : job.sends) last_readers.erase(roots[message.value]);
    }
    for (const Message& message : jobs.outputs.receives) outputs += bytes(message.value);
  }
  for (const auto& [id, change] : last_readers) change->kept -= bytes(id);

  const distributed::Group ranks(distributed::Axis::kPipeline);
  std::vector<Job> schedule = distributed::MakeSchedule(
      kind, ranks.size(), stages / ranks.size(), program.micro_batches * in_flight)[ranks.rank()];
  std::erase_if(schedule, [&](const Job& job) { return !changes.contains({job.kind, job.stage}); });
  int64_t held = 0;
  int64_t peak = PeakOfOne(jobs.update.program, lengths);
  for (size_t i = 0; i < schedule.size(); ++i) {
    const Change& change = changes[{schedule[i].kind, schedule[i].stage}];
    const int64_t ahead = i + 1 < schedule.size()
                              ? changes[{schedule[i + 1].kind, schedule[i + 1].stage}].received
                              : 0;
    peak = std::max(peak, held + change.received + change.running + ahead);
    held += change.received + change.kept;
  }
  return std::max(peak, held + in_flight * outputs);
}

}  // namespace

Footprint Measure(const StaticProgram& program, const DimValues& lengths, int stages,
                  PipelineSchedule schedule, int64_t in_flight) {
  Footprint footprint;
  MeasureState(program, footprint);
  MeasureEffort(program, lengths, stages, footprint);
  footprint.activations = stages > 1 ? PeakOfPipeline(program, lengths, stages, schedule, in_flight)
                                     : PeakOfOne(program, lengths);
  return footprint;
}

}  // namespace lockstep::ir
