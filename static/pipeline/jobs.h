// Cuts one rank's program into the programs of its jobs.
#pragma once

#include <map>

#include "distributed/schedule.h"
#include "static/ir/program.h"

namespace lockstep::ir {

struct Message {
  int64_t id;
  ValueId value;            // In the rank's program.
  int rank;                 // To which it goes.
  distributed::Job sender;  // With no micro-batch. Only of one that is received.
};

// The inputs of `program` are those of the rank's program, and `takes`, under the names that
// HandoverName gives. Its outputs are what later jobs, messages and the caller need, named
// likewise.
struct JobProgram {
  StaticProgram program;
  std::vector<ValueId> takes;
  std::vector<ValueId> gives;
  std::vector<Message> receives;
  std::vector<Message> sends;  // In the order of their ids.
};

struct JobPrograms {
  std::map<std::pair<distributed::Job::Kind, int>, JobProgram> by_stage;

  // A job starts the sums over the data-parallel ranks that its last micro-batch completes. One
  // that sends would hold up other stages by that, so it starts them here, after its messages.
  std::map<std::pair<distributed::Job::Kind, int>, JobProgram> after_sends;

  JobProgram outputs;  // It only receives the outputs of other ranks.
  JobProgram update;   // It ends those sums, and updates the weights. It has no inputs.
};

std::string HandoverName(ValueId id);

JobPrograms CutIntoJobs(const StaticProgram& program, int stages);

}  // namespace lockstep::ir
