// The parsers of users' files, each as a function of bytes. On bad input one throws Error, and does
// nothing worse.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::fuzz {

struct Target {
  std::string name;
  std::function<void(std::string_view bytes)> parse;
  std::vector<std::string> seeds;  // Good inputs.
};

// They write files into `scratch`, and read their seeds from the root of the checkout.
std::vector<Target> Targets(const std::string& scratch);

}  // namespace lockstep::fuzz
