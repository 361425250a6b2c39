// Runs the tests on a real GPU. Given the command line of `lockstep train`, it times that job's
// kernels instead, which saves the bundle a program.
#include <gtest/gtest.h>

#include <string_view>

#include "benchmarks/gpu/time_kernels.h"

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "train")
    return lockstep::meter::TimeKernels(argc, argv);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
