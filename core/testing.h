// Assertions on errors, and scratch folders, for tests.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "core/status.h"

// Expects `statement` to throw an Error whose message holds `text`.
#define EXPECT_FAILS(statement, text) \
  EXPECT_THAT(::lockstep::FailureOf([&] { (void)(statement); }), ::testing::HasSubstr(text))

namespace lockstep {

template <typename Body>
std::string FailureOf(Body&& body) {
  const absl::Status status = CatchErrors(body);
  return status.ok() ? "(no error)" : std::string(status.message());
}

// `name` inside a folder that belongs to the running test.
inline std::string ScratchPath(std::string_view name) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const auto folder =
      std::filesystem::path(testing::TempDir()) / test.test_suite_name() / test.name();
  std::filesystem::create_directories(folder);
  return folder / name;
}

}  // namespace lockstep
