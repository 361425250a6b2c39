#include "distributed/health/board.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/error.h"
#include "distributed/launch/processes.h"

namespace lockstep::distributed {
namespace {

constexpr char kVariable[] = "LOCKSTEP_BOARD";
constexpr char kRankVariable[] = "OMPI_COMM_WORLD_RANK";

Board* joined_board = nullptr;
Board::Rank* own_entry = nullptr;

bool IsStopped(pid_t process) {
  std::string line;
  std::getline(std::ifstream(absl::StrCat("/proc/", process, "/stat")), line);
  const size_t name_end = line.rfind(") ");
  return name_end != std::string::npos && line[name_end + 2] == 'T';
}

}  // namespace

bool Board::Rank::IsGone() const { return process != 0 && kill(process, 0) != 0; }

Board::Board(int ranks) {
  const int descriptor = memfd_create("lockstep", MFD_CLOEXEC);
  const auto bytes = static_cast<off_t>(sizeof(Run) + ranks * sizeof(Rank));
  Map(descriptor >= 0 && ftruncate(descriptor, bytes) == 0 ? descriptor : -1);
  // mpirun passes on no descriptor.
  setenv(kVariable, absl::StrCat("/proc/", getpid(), "/fd/", descriptor).c_str(), 1);
}

void Board::Map(int descriptor) {
  const off_t bytes = descriptor < 0 ? 0 : lseek(descriptor, 0, SEEK_END);
  void* memory = bytes <= 0
                     ? MAP_FAILED
                     : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  Require(memory != MAP_FAILED,
          "cannot share memory between the ranks and their launcher: ", std::strerror(errno));
  run_ = static_cast<Run*>(memory);
  ranks_ = {reinterpret_cast<Rank*>(run_ + 1), (bytes - sizeof(Run)) / sizeof(Rank)};
}

void Board::Join() {
  const char* path = std::getenv(kVariable);
  const char* number = std::getenv(kRankVariable);
  size_t rank = 0;
  if (path == nullptr || number == nullptr || !absl::SimpleAtoi(number, &rank)) return;
  static Board board;
  const int descriptor = open(path, O_RDWR | O_CLOEXEC);
  board.Map(descriptor);
  close(descriptor);
  const auto errors =
      std::filesystem::path(path).replace_filename(absl::StrCat(board.run_->errors.load()));
  if (const int pipe = open(errors.c_str(), O_WRONLY); pipe >= 0) {
    dup2(pipe, STDERR_FILENO);
    close(pipe);
  }
  unsetenv(kVariable);
  Require(rank < board.ranks_.size(), kVariable, " belongs to another job");
  joined_board = &board;
  own_entry = &board.ranks_[rank];
  own_entry->process = getpid();
  own_entry->joined = true;
  MirrorActivity(&own_entry->activity);
}

const Board* Board::OfRank() { return joined_board; }

void Board::RecordStart() {
  if (own_entry != nullptr) own_entry->started = true;
}

void Board::RecordExit(int status) {
  if (own_entry == nullptr) return;
  own_entry->status = status;
  own_entry->exited = true;
}

void Board::ForgetRanks() const {
  for (Rank& rank : ranks_) std::construct_at(&rank);
}

void Board::FindRanks(pid_t launcher) const {
  if (std::ranges::none_of(ranks_, [](const Rank& rank) { return rank.process == 0; })) return;
  for (const pid_t child : ChildrenOf(launcher)) {
    std::ifstream environment(absl::StrCat("/proc/", child, "/environ"));
    for (std::string entry; std::getline(environment, entry, '\0');) {
      std::string_view value = entry;
      size_t rank = 0;
      if (absl::ConsumePrefix(&value, absl::StrCat(kRankVariable, "=")) &&
          absl::SimpleAtoi(value, &rank) && rank < ranks_.size())
        ranks_[rank].process = child;
    }
  }
}

std::string Board::Describe() const {
  std::vector<RankState> states;
  for (const Rank& rank : ranks_) {
    const char* fault = rank.IsGone()             ? "dead, last seen "
                        : IsStopped(rank.process) ? "stopped, last seen "
                                                  : "";
    states.push_back({static_cast<int>(states.size()), fault + rank.activity.ToString()});
  }
  return distributed::Describe(states);
}

}  // namespace lockstep::distributed
