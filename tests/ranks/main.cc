// Starts RANKS processes, each of which runs every test.
#include <gtest/gtest.h>

#include <cstdlib>

#include "core/threads.h"
#include "distributed/communicator.h"
#include "distributed/launch/launch.h"
#include "distributed/mpi_world.h"
#include "io/file.h"

namespace {

// After a failure the ranks may be out of step, and each later test would wait for its deadline.
class ExitOnFailure : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& test) override {
    if (test.result()->Failed()) std::exit(1);
  }
};

}  // namespace

int main(int argc, char** argv) try {
  namespace distributed = lockstep::distributed;
  const distributed::Communicator* world = distributed::MpiWorld();
  if (world == nullptr) distributed::LaunchRanks(std::stoi(lockstep::Environment("RANKS")));
  lockstep::SetThreadCount(1);
  testing::InitGoogleTest(&argc, argv);
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  if (world->rank() != 0) delete listeners.Release(listeners.default_xml_generator());
  // Ends are told to the last listener first, and the printer should hear them.
  testing::TestEventListener* printer = listeners.Release(listeners.default_result_printer());
  listeners.Append(new ExitOnFailure);
  listeners.Append(printer);
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
