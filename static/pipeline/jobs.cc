#include "static/pipeline/jobs.h"

#include <algorithm>
#include <set>

#include "static/pipeline/messages.h"

namespace lockstep::ir {
namespace {

using distributed::Job;

std::pair<Job::Kind, int> KeyOf(const Instruction& instruction) {
  const Job::Kind backward = instruction.deferred ? Job::kWeights : Job::kBackward;
  return {instruction.role == Role::kForward ? Job::kForward : backward, instruction.stage};
}

// The job of each instruction.
std::vector<JobProgram*> AssignJobs(const StaticProgram& program, int stages, JobPrograms& jobs) {
  std::set<std::pair<Job::Kind, int>> senders;
  const Instruction* last_backward = program.instructions.data();
  for (const Instruction& one : program.instructions) {
    if (one.op == &SendOp()) senders.insert(KeyOf(one));
    if (one.role == Role::kBackward && one.frequency == Frequency::kMicroBatch)
      last_backward = &one;
  }
  std::vector<JobProgram*> assigned;
  for (const Instruction& one : program.instructions) {
    const bool once = one.frequency == Frequency::kStep;
    if (once && (one.role != Role::kBackward || &one >= last_backward)) {
      assigned.push_back(&jobs.update);
    } else if (one.stage == stages) {
      assigned.push_back(&jobs.outputs);
    } else {
      auto& programs = once && senders.contains(KeyOf(one)) ? jobs.after_sends : jobs.by_stage;
      assigned.push_back(&programs[KeyOf(one)]);
    }
  }
  return assigned;
}

// Gives a job values of its own for those that it uses.
void Renumber(const StaticProgram& whole, bool has_inputs, JobProgram& job) {
  std::map<ValueId, ValueId> own;
  for (ValueId id = 0; id < whole.values.size() && has_inputs; ++id) {
    if (whole.values[id].source == Source::kInput) own[id] = job.program.Add(whole.values[id]);
  }
  for (Instruction& instruction : job.program.instructions) {
    instruction.recomputed_from = kAbsent;
    for (ValueId& id : instruction.inputs) {
      if (id == kAbsent) continue;
      if (!own.contains(id)) {
        const Value& value = whole.values[id];
        const bool taken = value.source == Source::kResult;
        if (taken) job.takes.push_back(id);
        own[id] =
            job.program.Add(taken ? Value{value.type, Source::kInput, HandoverName(id)} : value);
      }
      id = own[id];
    }
    for (ValueId& id : instruction.outputs) {
      const ValueId fresh = job.program.Add(whole.values[id]);
      own[std::exchange(id, fresh)] = fresh;
    }
  }
  for (const ValueId id : job.gives) job.program.outputs[HandoverName(id)] = own.at(id);
  std::ranges::sort(job.sends, {}, &Message::id);
}

}  // namespace

std::string HandoverName(ValueId id) { return absl::StrCat(".value", id); }

JobPrograms CutIntoJobs(const StaticProgram& program, int stages) {
  JobPrograms jobs;
  std::map<ValueId, JobProgram*> computed_by;
  const auto hand_over = [&](ValueId id, const JobProgram* to) {
    const auto found = computed_by.find(id);
    if (found == computed_by.end() || found->second == to) return;
    if (std::ranges::count(found->second->gives, id) == 0) found->second->gives.push_back(id);
  };
  const std::vector<JobProgram*> assigned = AssignJobs(program, stages, jobs);
  for (size_t at = 0; const Instruction& instruction : program.instructions) {
    JobProgram& job = *assigned[at++];
    const Attrs& attrs = instruction.attrs;
    if (instruction.op == &SendOp()) {
      job.sends.push_back(
          {attrs.Int("id"), instruction.inputs[0], static_cast<int>(attrs.Int("rank"))});
      hand_over(instruction.inputs[0], nullptr);
    } else if (instruction.op == &ReceiveOp()) {
      job.receives.push_back({.id = attrs.Int("id"),
                              .value = instruction.outputs[0],
                              .sender = {attrs.Flag("backward") ? Job::kBackward : Job::kForward,
                                         static_cast<int>(attrs.Int("stage"))}});
    } else {
      for (const ValueId id : instruction.inputs) hand_over(id, &job);
      for (const ValueId id : instruction.outputs) computed_by[id] = &job;
      job.program.instructions.push_back(instruction);
    }
  }
  for (const auto& [name, id] : program.outputs) hand_over(id, nullptr);
  for (auto& [key, job] : jobs.by_stage) Renumber(program, true, job);
  for (auto& [key, job] : jobs.after_sends) Renumber(program, false, job);
  Renumber(program, true, jobs.outputs);
  Renumber(program, false, jobs.update);
  return jobs;
}

}  // namespace lockstep::ir
