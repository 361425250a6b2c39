#include "static/pipeline/pipeline.h"

#include <algorithm>
#include <deque>
#include <set>

#include "core/timeline.h"
#include "distributed/buckets.h"
#include "distributed/stream.h"
#include "ops/core/step_state.h"

namespace lockstep::ir {

using distributed::Axis;
using distributed::Group;
using distributed::Job;
using distributed::Stream;

// A send never waits. Receives are posted in the order in which each sender's schedule sends, and a
// job ahead of their use.
class Pipeline::Step {
 public:
  Step(Pipeline& pipeline, const std::vector<TensorMap>& inputs)
      : pipeline_(pipeline), expected_(pipeline.schedule_.size()) {
    for (const TensorMap& given : inputs) {
      if (inputs.size() > 1 && CurrentStep()) CurrentStep()->BeginMicroBatch(std::ssize(batches_));
      Begin(given);
    }
    std::map<Job, std::map<int64_t, ValueId>> by_sender;
    for (const auto& [job, executor] : pipeline_.executors_) {
      for (const Message& message : job->receives)
        by_sender[message.sender][message.id] = message.value;
    }
    for (size_t rank = 0; rank < expected_.size(); ++rank) {
      for (const Job& job : pipeline_.schedule_[rank]) {
        for (const auto& [id, value] : by_sender[{job.kind, job.stage}])
          expected_[rank].push_back({job.micro_batch, id, value});
      }
    }
  }

  std::vector<TensorMap> Run() {
    const std::vector<Job>& jobs = pipeline_.schedule_[Group(Axis::kPipeline).rank()];
    for (size_t i = 0; i < jobs.size(); ++i) {
      for (size_t ahead = i; ahead < std::min(i + 2, jobs.size()); ++ahead)
        PostReceives(pipeline_.ProgramOf(jobs[ahead]), jobs[ahead].micro_batch);
      RunJob(jobs[i]);
    }
    for (int64_t i = 0; i < std::ssize(batches_); ++i) {
      PostReceives(&pipeline_.jobs_.outputs, i);
      AwaitReceives(pipeline_.jobs_.outputs, i, "the outputs");
    }
    Stream::AwaitMessages("waiting for other stages to take its messages");
    if (pipeline_.trains()) {
      const timeline::EventScope span(timeline::Lane::kJobs, "OPT");
      Execute(pipeline_.jobs_.update, {}, batches_.back());
    }
    std::vector<TensorMap> outputs;
    for (const MicroBatch& batch : batches_) outputs.push_back(OutputsOf(batch));
    return outputs;
  }

 private:
  struct Expected {
    int64_t micro_batch;
    int64_t message;
    ValueId value;
  };

  struct MicroBatch {
    TensorMap inputs;
    DimValues lengths;
    std::map<ValueId, Tensor> values;
    std::map<ValueId, int> readers;
    std::map<ValueId, std::shared_ptr<distributed::Request>> posted;
  };

  void Begin(const TensorMap& inputs) {
    MicroBatch& batch = batches_.emplace_back(MicroBatch{inputs});
    if (std::ranges::count(pipeline_.program_.values, kStepKey, &Value::name) != 0) {
      batch.inputs[std::string(kStepKey)] = StepForRandomOp().MicroBatchKey();
      std::set<int64_t> sites;
      for (const auto& [job, executor] : pipeline_.executors_)
        sites.insert(executor.sites().begin(), executor.sites().end());
      for (const int64_t site : sites) StepForRandomOp().sites.Claim(site);
    }
    batch.lengths = pipeline_.executors_.at(&pipeline_.jobs_.outputs).LengthsOf(batch.inputs);
    batch.readers = pipeline_.readers_;
  }

  void PostReceives(const JobProgram* job, int64_t micro_batch) {
    if (job == nullptr) return;
    for (const Message& message : job->receives) {
      const int from = message.sender.stage % static_cast<int>(expected_.size());
      while (!batches_[micro_batch].posted.contains(message.value)) {
        const auto [index, number, id] = expected_[from].front();
        expected_[from].pop_front();
        MicroBatch& batch = batches_[index];
        const TensorType& type = pipeline_.program_.values[id].type;
        const Tensor& buffer = batch.values[id] =
            NewTensor({type.dtype, ToShape(Evaluate(type.shape, batch.lengths))});
        batch.posted[id] = Post(Stream::Direction::kReceive, buffer, from, index, number);
      }
    }
  }

  static std::shared_ptr<distributed::Request> Post(Stream::Direction direction,
                                                    const Tensor& tensor, int rank,
                                                    int64_t micro_batch, int64_t number) {
    return Stream::Post(
        direction, distributed::SpanOf(ArrayOf(tensor)), rank,
        absl::StrCat("value ", number, " of micro-batch ", micro_batch, " (", tensor.type(), ")"),
        tensor.impl().storage);
  }

  void AwaitReceives(const JobProgram& job, int64_t micro_batch, const std::string& name) {
    for (const Message& message : job.receives) {
      const int from = Group(Axis::kPipeline)
                           .WorldRank(message.sender.stage % static_cast<int>(expected_.size()));
      Stream::Await(*batches_[micro_batch].posted.at(message.value),
                    absl::StrCat("receiving from rank ", from, " for ", name));
    }
  }

  void RunJob(const Job& job) {
    const JobProgram* program = pipeline_.ProgramOf(job);
    if (program) AwaitReceives(*program, job.micro_batch, job.Name());
    const timeline::EventScope span(timeline::Lane::kJobs, job.Name(),
                                    absl::StrCat("stage ", job.stage));
    if (program == nullptr) return;
    MicroBatch& batch = batches_[job.micro_batch];
    Execute(*program, batch.inputs, batch);
    for (const Message& message : program->sends) {
      const timeline::EventScope sending(
          timeline::Lane::kMessages,
          absl::StrCat("sending to rank ", Group(Axis::kPipeline).WorldRank(message.rank), " from ",
                       job.Name()));
      Post(Stream::Direction::kSend, batch.values.at(message.value), message.rank, job.micro_batch,
           message.id);
    }
    const auto sums = pipeline_.jobs_.after_sends.find({job.kind, job.stage});
    if (sums != pipeline_.jobs_.after_sends.end() && IsLast(batch))
      Execute(sums->second, {}, batch);
    for (const ValueId id : program->takes) --batch.readers[id];
    for (const auto* ids : {&program->takes, &program->gives}) {
      for (const ValueId id : *ids) {
        if (batch.readers[id] == 0) batch.values.erase(id);
      }
    }
  }

  // Every schedule gives a stage the micro-batches in order, and a micro-batch's jobs in the
  // program's order. So a sum that the last one completes in the program is complete.
  bool IsLast(const MicroBatch& batch) const { return &batch == &batches_.back(); }

  void Execute(const JobProgram& job, TensorMap inputs, MicroBatch& batch) {
    for (const ValueId id : job.takes) inputs[HandoverName(id)] = batch.values.at(id);
    const TensorMap outputs = pipeline_.executors_.at(&job).RunJob(inputs, IsLast(batch));
    for (const ValueId id : job.gives) {
      if (const auto given = outputs.find(HandoverName(id)); given != outputs.end())
        batch.values[id] = given->second;
    }
  }

  TensorMap OutputsOf(const MicroBatch& batch) const {
    TensorMap outputs;
    for (const auto& [name, id] : pipeline_.program_.outputs) {
      const Value& value = pipeline_.program_.values[id];
      if (value.source == Source::kInput) outputs[name] = batch.inputs.at(value.name);
      if (batch.values.contains(id)) outputs[name] = batch.values.at(id);
    }
    return outputs;
  }

  Pipeline& pipeline_;
  std::vector<MicroBatch> batches_;
  std::vector<std::deque<Expected>> expected_;  // From each rank.
};

Pipeline::Pipeline(StaticProgram program, TensorMap state, PipelineSchedule schedule, int stages)
    : program_(std::move(program)),
      jobs_(CutIntoJobs(program_, stages)),
      kind_(schedule),
      stages_(stages) {
  Schedule(program_.micro_batches);
  for (const Value& value : program_.values) {
    if (value.kind == StateKind::kGradient)
      state[value.name] = NewState(value.name, value.kind, value.type);
  }
  std::vector<const JobProgram*> all = {&jobs_.outputs, &jobs_.update};
  for (const auto& [key, job] : jobs_.by_stage) all.push_back(&job);
  for (const auto& [key, job] : jobs_.after_sends) all.push_back(&job);
  for (const JobProgram* job : all) {
    executors_.try_emplace(job, job->program, state);
    for (const ValueId id : job->takes) ++readers_[id];
  }
  for (const auto& [name, id] : program_.outputs) {
    Require(program_.values[id].source != Source::kState, "the output '", name,
            "' of a pipeline must be computed by an op");
    ++readers_[id];
  }
}

void Pipeline::Schedule(int64_t micro_batches) {
  if (micro_batches == scheduled_) return;
  const int ranks = Group(Axis::kPipeline).size();
  schedule_ = distributed::MakeSchedule(kind_, ranks, stages_ / ranks, micro_batches);
  distributed::Simulate(schedule_);
  for (std::vector<Job>& jobs : schedule_)
    std::erase_if(jobs, [&](const Job& job) { return job.kind != Job::kForward && !trains(); });
  scheduled_ = micro_batches;
}

const JobProgram* Pipeline::ProgramOf(const Job& job) const {
  const auto found = jobs_.by_stage.find({job.kind, job.stage});
  return found == jobs_.by_stage.end() ? nullptr : &found->second;
}

std::vector<TensorMap> Pipeline::Run(const std::vector<TensorMap>& micro_batches) {
  Require(!failed_, "an earlier step of this pipeline failed, so its ranks are out of step");
  const int64_t count = std::ssize(micro_batches);
  const int64_t declared = CurrentStep() ? CurrentStep()->micro_batches : 1;
  if (trains() || program_.micro_batches > 1) {
    Require(count == program_.micro_batches, "a pipeline takes a whole step of ",
            program_.micro_batches, " micro-batches at once; call RunStep");
    Require(declared == count, "the program was compiled for steps of ", count,
            " micro-batches, and the StepScope has ", declared);
  } else {
    Require(count == 1 || count == declared || (count > 1 && !CurrentStep()), "the StepScope has ",
            declared, " micro-batches, not ", count);
  }
  Schedule(count);
  Step step(*this, micro_batches);
  try {
    return step.Run();
  } catch (...) {
    failed_ = true;
    Stream::Abandon();
    throw;
  }
}

}  // namespace lockstep::ir
