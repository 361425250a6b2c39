#include "distributed/health/heartbeat.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <ctime>
#include <deque>
#include <thread>

#include "absl/strings/str_cat.h"
#include "distributed/health/activity.h"
#include "distributed/transport/mpi_calls.h"

namespace lockstep::distributed {
namespace {

// Times are counted in ticks, so none passes while the whole job is suspended.
constexpr float kTickSeconds = 0.1;
constexpr int kTicksInBeat = 4;

struct Beat {
  Activity activity;
  float idle_seconds;
};

// The latest message of one other rank. Errors of MPI show as silence.
template <typename In, typename Out>
class Link {
 public:
  Link(MPI_Comm comm, int rank) : comm_(comm), rank_(rank) { Listen(); }
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  ~Link() {
    for (MPI_Request* request : {&receiving_, &sending_}) {
      if (*request == MPI_REQUEST_NULL) continue;
      MPI_Cancel(request);
      MPI_Request_free(request);
    }
  }

  void Tick() {
    silent_seconds += kTickSeconds;
    while (receiving_ != MPI_REQUEST_NULL && IsDone(receiving_)) {
      heard = incoming_;
      silent_seconds = 0;
      Listen();
    }
  }

  void Send(const Out& message) {
    if (!IsDone(sending_)) return;
    outgoing_ = message;
    MPI_Isend(&outgoing_, sizeof(Out), MPI_BYTE, rank_, 0, comm_, &sending_);
  }

  In heard{};
  float silent_seconds = 0;

 private:
  static bool IsDone(MPI_Request& request) {
    int done = 0;
    return MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done != 0;
  }

  void Listen() { MPI_Irecv(&incoming_, sizeof(In), MPI_BYTE, rank_, 0, comm_, &receiving_); }

  MPI_Comm comm_;
  int rank_;
  In incoming_{};
  Out outgoing_{};
  MPI_Request receiving_ = MPI_REQUEST_NULL;
  MPI_Request sending_ = MPI_REQUEST_NULL;
};

double SecondsOf(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

std::string StateOf(const Beat& beat, float silent_seconds) {
  const std::string doing = beat.activity.ToString();
  if (silent_seconds > kSilentSeconds)
    return absl::StrCat("silent (stopped, dead or cut off), last heard ", doing);
  // A rank that waits for others may sleep, and is not at fault.
  const bool blocked = beat.idle_seconds > kSilentSeconds && !beat.activity.waits;
  return blocked ? "blocked or asleep, " + doing : doing;
}

Overview WithText(Overview overview, const std::vector<RankState>& states) {
  Describe(states).copy(overview.text, sizeof(overview.text) - 1);
  return overview;
}

}  // namespace

class Heartbeat::Thread {
 public:
  Thread() {
    CallBlocking("connecting the ranks", [&] { return MPI_Comm_dup(MPI_COMM_WORLD, &comm_); });
    MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
    int size = 0;
    MPI_Comm_rank(comm_, &rank_);
    MPI_Comm_size(comm_, &size);
    if (rank_ != 0) leader_.emplace(comm_, 0);
    for (int rank = 1; rank_ == 0 && rank < size; ++rank) followers_.emplace_back(comm_, rank);
    thread_ = std::jthread(std::bind_front(&Thread::Run, this));
  }

  MPI_Comm comm() const { return comm_; }

 private:
  struct Answer {
    Overview overview;
    Beat leader;
  };

  void Run(const std::stop_token& stop) {
    std::mutex unshared;
    std::unique_lock sleeping(unshared);
    std::condition_variable_any alarm;
    for (int64_t tick = 0; !stop.stop_requested(); ++tick) {
      Tick(tick % kTicksInBeat == 0);
      alarm.wait_for(sleeping, stop, std::chrono::duration<float>(kTickSeconds),
                     [] { return false; });
    }
  }

  void Tick(bool beats) {
    const std::scoped_lock lock(MpiMutex());
    for (auto& follower : followers_) follower.Tick();
    if (leader_) leader_->Tick();
    if (!beats) return;
    const Beat own = OwnBeat();
    PublishOverview(leader_ ? Follow(*leader_, own) : Lead(own));
  }

  Beat OwnBeat() {
    constexpr double kNoise = 1e-4;
    const double used = SecondsOf(CLOCK_PROCESS_CPUTIME_ID) - SecondsOf(CLOCK_THREAD_CPUTIME_ID);
    idle_seconds_ = used > used_ + kNoise ? 0 : idle_seconds_ + kTicksInBeat * kTickSeconds;
    used_ = used;
    return {OwnActivity(), idle_seconds_};
  }

  Overview Lead(const Beat& own) {
    Overview overview{.idle_seconds = own.idle_seconds};
    std::vector<RankState> states = {{0, StateOf(own, 0)}};
    for (const auto& follower : followers_) {
      overview.silent_seconds = std::max(overview.silent_seconds, follower.silent_seconds);
      overview.idle_seconds = std::max(overview.idle_seconds, follower.heard.idle_seconds);
      states.push_back(
          {static_cast<int>(states.size()), StateOf(follower.heard, follower.silent_seconds)});
    }
    overview = WithText(overview, states);
    for (auto& follower : followers_) follower.Send({overview, own});
    return overview;
  }

  Overview Follow(Link<Answer, Beat>& leader, const Beat& own) const {
    leader.Send(own);
    if (leader.silent_seconds <= kSilentSeconds) return leader.heard.overview;
    return WithText(
        {.silent_seconds = leader.silent_seconds},
        {{0, StateOf(leader.heard.leader, leader.silent_seconds)}, {rank_, StateOf(own, 0)}});
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  double used_ = 0;  // Processor seconds of all other threads.
  float idle_seconds_ = 0;
  std::optional<Link<Answer, Beat>> leader_;
  std::deque<Link<Beat, Answer>> followers_;
  std::jthread thread_;  // Last, so that it ends first.
};

Heartbeat::Heartbeat() : thread_(std::make_unique<Thread>()) {}
Heartbeat::~Heartbeat() = default;

void Heartbeat::AwaitOthers() const {
  MeetRanks(thread_->comm(), {"exiting", Patience::kWhileAnswering});
}

}  // namespace lockstep::distributed
