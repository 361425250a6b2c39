#include "trainer/verify/verify.h"

#include "core/threads.h"
#include "distributed/health/waiting.h"
#include "distributed/host.h"
#include "distributed/launch/launch.h"
#include "io/progress.h"
#include "ops/placement/leaves.h"
#include "trainer/files/output_folder.h"
#include "trainer/loop/train.h"
#include "trainer/verify/snapshot.h"
#include "trainer/verify/verify_flags.h"

namespace lockstep::trainer {
namespace {

using distributed::Communicator;
using Snapshots = std::vector<Snapshot>;

int64_t FromRankZero(int64_t own, const std::string& what) {
  int64_t value = distributed::IsRankZero() ? own : 0;
  distributed::SumOverRanks({&value, 1}, what);
  return value;
}

// Gives `hear` the start, and then each step for as long as it says to go on.
void Record(const Options& options, const std::optional<Checkpoint>& resume,
            const std::function<bool(Snapshot)>& hear) {
  std::optional<KernelLog> log;
  Rehearse(options, resume, [&](const Rehearsed& now) {
    Snapshot snapshot{now.step, now.result, HashTensors(now.weights), HashTensors(now.optimizer)};
    if (log) {
      snapshot.calls = log->Take();
    } else {
      log.emplace();
    }
    return hear(std::move(snapshot));
  });
}

// Where the reference first left the layout's snapshots.
struct Departure {
  int64_t index = -1;  // Negative if it never did.
  Snapshot reference;
};

Departure RunReference(const Options& options, const std::optional<Checkpoint>& resume,
                       const Snapshots& layout) {
  Departure departure;
  int64_t index = 0;
  Record(options, resume, [&](Snapshot snapshot) {
    if (FromRankZero(Agree(layout.at(index), snapshot), "comparing a step") == 0)
      departure = {index, std::move(snapshot)};
    ++index;
    return departure.index < 0;
  });
  return departure;
}

// A job that needs --recompute or offload to fit can still be held against an eager run with them.
Departure RunReferenceThatFits(const Options& job, Communicator* ranks,
                               const std::optional<Checkpoint>& resume, const Snapshots& layout,
                               std::string& name) {
  Options options = ReferenceOptions(job, ranks ? ranks->size() : 1);
  const distributed::Mesh mesh(ranks, options.Mesh());
  // The other ranks are asleep.
  if (job.layout.nproc > 1 && job.execution.threads == 0)
    SetThreadCount(distributed::ShareOfCores());
  Note("Running the reference: " + name);
  try {
    return RunReference(options, resume, layout);
  } catch (const Error& error) {
    // Of several ranks, only some may have failed.
    if (error.kind() != ErrorKind::kResourceExhausted || ranks != nullptr ||
        !(job.memory.recompute || job.memory.optimize_offload))
      throw;
  }
  options.memory.recompute = job.memory.recompute;
  options.memory.optimize_offload = job.memory.optimize_offload;
  absl::StrAppend(&name, " with", job.memory.recompute ? " --recompute" : "",
                  job.memory.optimize_offload ? " --optimize_offload" : "");
  Note("That does not fit in memory. Running the reference: " + name);
  return RunReference(options, resume, layout);
}

// A Barrier would need a mesh of all ranks, and the reference's ranks have their own.
void AwaitReference(Communicator& world) {
  static int64_t nothing = 0;  // MPI may still write it after a timeout.
  const std::unique_ptr<distributed::Request> request = world.AllReduce({&nothing, DType::kI64, 1});
  distributed::WaitUntil([&] { return request->Done(); },
                         {"waiting for the reference run", distributed::Patience::kWhileWorking});
}

// The calls of the first so many ranks. Only rank 0 gets them.
std::vector<KernelCalls> GatherCalls(const KernelCalls& own, int64_t ranks) {
  const std::vector<std::string> texts =
      distributed::GatherText(CallsToText(own), "gathering a step's ops");
  std::vector<KernelCalls> calls;
  for (int64_t rank = 0; rank < ranks && distributed::IsRankZero(); ++rank)
    calls.push_back(CallsFromText(texts[rank]));
  return calls;
}

// What a difference means.
std::string_view Meaning(const Options& options, bool may_be_in_sums) {
  if (options.execution.gradient_sum == "fast" && may_be_in_sums) {
    return "--gradient_sum=fast adds gradients in an order that follows the layout, so this may be "
           "only rounding, and no fault. Verify without it to tell.\n";
  }
  return "These runs should have the same bits. Look for code of your own that depends on the "
         "rank, "
         "the time or earlier calls. If there is none, this is a fault of Lockstep or of the "
         "machine.\n";
}

// Which ranks a reference of so many has.
std::string KindsOfRanks(const Options& job, int64_t ranks) {
  const LayoutFlags layout = ReferenceOptions(job, ranks).layout;
  if (layout.context_parallel_degree == 1) return "tensor";
  return layout.tensor_parallel_degree == 1 ? "context" : "tensor and context";
}

// The fewest ranks that must give the job's bits.
int64_t FewestRanks(const Options& job) {
  if (job.execution.device != "cpu") return job.StageRanks();
  const int64_t tensor = job.layout.tensor_parallel_degree;
  return TensorDegreeKeepsBits(tensor) ? 1 : tensor;
}

// How the job compares with one reference.
struct Comparison {
  std::string name;  // Of the reference.
  int64_t degree;    // Its count of ranks.
  Departure departure;
};

// All ranks call it, and all get the departure's index.
Comparison CompareWithReference(const Options& options, Communicator* world, int64_t degree,
                                const std::optional<Checkpoint>& resume, const Snapshots& layout) {
  Comparison result{degree == 1 ? "one eager process"
                                : absl::StrCat("an eager run on ", degree, " ",
                                               KindsOfRanks(options, degree), " ranks"),
                    degree};
  const bool takes_part = world == nullptr || world->rank() < degree;
  const std::unique_ptr<Communicator> ranks = degree > 1 ? world->Split(takes_part) : nullptr;
  if (takes_part) {
    result.departure = WithContext("the reference, " + result.name, [&] {
      return RunReferenceThatFits(options, ranks.get(), resume, layout, result.name);
    });
  }
  if (world) AwaitReference(*world);
  const distributed::Mesh mesh(world, {.timeout_seconds = options.layout.ddp_timeout});
  result.departure.index = FromRankZero(result.departure.index, "hearing the verdict");
  return result;
}

}  // namespace

void Verify(Options options, Communicator* world, std::ostream& out) {
  Snapshots layout;
  std::optional<Checkpoint> resume;
  {
    const distributed::Mesh mesh(world, options.Mesh());
    resume = OutputFolder::FindCheckpoint(options.output);
    AdoptResume(resume, options);
    Record(options, resume, [&](Snapshot snapshot) {
      layout.push_back(std::move(snapshot));
      return true;
    });
    distributed::Barrier("ending the layout's run");
  }
  const int64_t degree = options.StageRanks();
  const int64_t fewest = FewestRanks(options);
  // Only a run at the job's tensor and context degrees has the job's ops, and so can show which is
  // at fault.
  Comparison comparison = CompareWithReference(options, world, degree, resume, layout);
  if (comparison.departure.index < 0 && fewest < degree)
    comparison = CompareWithReference(options, world, fewest, resume, layout);
  const auto& [reference, reference_degree, departure] = comparison;

  const distributed::Mesh mesh(world, {.timeout_seconds = options.layout.ddp_timeout});
  const int64_t first = departure.index;
  for (int64_t i = 0; i < (first < 0 ? std::ssize(layout) : first); ++i)
    out << DescribeAgreement(layout[i]);
  if (first < 0) {
    out << "Nothing differs from " << reference << ": not the loss, the gradient norm, the "
        << layout.back().weights.size() << " weights or the optimizer's state.\n";
    if (std::ssize(layout) < options.verify.verify_steps)
      out << "The run ends at step " << layout.back().step << ", short of --verify_steps.\n";
  } else if (reference_degree != degree) {
    if (distributed::IsRankZero())
      out << DescribeDifferenceOfDegrees(layout[first], departure.reference,
                                         KindsOfRanks(options, degree));
  } else {
    const std::vector<KernelCalls> calls = GatherCalls(layout[first].calls, options.layout.nproc);
    const std::optional<FaultyCall> fault =
        FindFirstFault(calls, GatherCalls(departure.reference.calls, degree));
    if (distributed::IsRankZero()) {
      out << DescribeDifference(layout[first], departure.reference, fault)
          << Meaning(options, !fault && first > 0 && CopiesAgree(layout[first]));
    }
  }
  if (reference_degree > 1) {
    out << "The reference has this job's " << KindsOfRanks(options, reference_degree)
        << " degree, and nothing was compared with one process"
        << (fewest == 1 ? ".\n" : ", since this degree rounds in its own way.\n");
  }
  out.flush();
  distributed::Barrier("waiting for the report");
  if (first >= 0) {
    Fail(ErrorKind::kFailedPrecondition, "the job differs from ", reference, " at step ",
         layout[first].step);
  }
}

}  // namespace lockstep::trainer
