// Where a program's time goes, op by op, in either mode.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

struct Call;
struct OpDef;

class Profile {
 public:
  struct Entry {
    std::string op;
    std::string inputs;  // Their types.
    int64_t calls = 0;
    double seconds = 0;
    double flops = 0;  // Counted for matrix products and attention.
  };

  // One for each op and choice of input types, the slowest first.
  std::vector<Entry> Entries() const;

  // Tables of the time of each op and of the slowest entries, as a mean over the scopes.
  std::string Report() const;

 private:
  friend class ProfileScope;
  friend void RunKernel(const OpDef& op, const Call& call, std::string_view module);

  std::map<std::pair<const OpDef*, std::vector<int64_t>>, Entry> entries_;
  int64_t scopes_ = 0;
  double seconds_ = 0;
};

// While it lives, the ops that this thread runs are added to `profile`. It waits for a GPU after
// each.
class [[nodiscard]] ProfileScope {
 public:
  explicit ProfileScope(Profile& profile);
  ProfileScope(const ProfileScope&) = delete;
  ProfileScope& operator=(const ProfileScope&) = delete;
  ~ProfileScope();

 private:
  Profile* outer_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace lockstep
