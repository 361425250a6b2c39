// Starts RANKS processes, each of which runs every test.
#include <gtest/gtest.h>

#include <cstdlib>

#include "core/threads.h"
#include "distributed/communicator.h"
#include "distributed/launch.h"
#include "distributed/mpi_world.h"
#include "io/file.h"

int main(int argc, char** argv) try {
  namespace distributed = lockstep::distributed;
  const distributed::Communicator* world = distributed::MpiWorld();
  if (world == nullptr) distributed::LaunchRanks(std::stoi(lockstep::Environment("RANKS")));
  lockstep::SetThreadCount(1);
  testing::InitGoogleTest(&argc, argv);
  if (world->rank() != 0) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_xml_generator());
  }
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
