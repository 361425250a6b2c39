#include "distributed/stream.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <map>
#include <thread>

#include "absl/strings/str_join.h"
#include "core/accelerator.h"
#include "core/error.h"
#include "core/random.h"
#include "core/timeline.h"

namespace lockstep::distributed {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kPollsAtATime = 64;

struct Label {
  uint64_t key;  // Zero until it has come.
  char text[120];
};

struct Running {
  Transfer transfer;
  std::vector<Label> labels;
  std::unique_ptr<Request> request;
  bool moving_data = false;
  std::unique_ptr<timeline::Span> span;
};

// On a GPU's stream.
struct Queued {
  Transfer transfer;  // Keeps its buffers.
  std::unique_ptr<DeviceEvent> end;
};

struct QueuedMessage final : Request {
  bool Done() override { return joined || end->Passed(); }
  void Join() override {
    end->Join();
    joined = true;
  }

  std::unique_ptr<DeviceEvent> end;
  bool joined = false;
};

struct Message {
  std::shared_ptr<Request> request;
  std::shared_ptr<void> buffer;
};

struct Queue {
  std::vector<Message> messages;
  std::vector<Message> abandoned_messages;
  std::list<Queued> queued;  // They come before `transfers`.
  std::list<Running> transfers;
  std::list<Running> abandoned;  // MPI may still write their buffers.
};

Queue& TheQueue() {
  static auto* const queue = new Queue;
  return *queue;
}

std::unique_ptr<Request> ExchangeLabels(Running& running, Communicator& communicator) {
  running.labels.resize(communicator.size());
  Label& own = running.labels[communicator.rank()];
  own.key = FoldKey(0, running.transfer.what) | 1;
  running.transfer.what.copy(own.text, sizeof(own.text) - 1);
  return communicator.AllGather(
      {running.labels.data(), DType::kBool, std::ssize(running.labels) * int64_t{sizeof(Label)}});
}

std::string WhoDoesWhat(const Running& running) {
  const Group group(running.transfer.axis);
  if (running.labels.empty()) {
    return absl::StrCat("rank ", Group(Axis::kWorld).rank(), " is ", running.transfer.what);
  }
  std::map<std::string, std::vector<int>> ranks;
  for (int i = 0; i < group.size(); ++i) {
    const Label& label = running.labels[i];
    ranks[label.key == 0 ? "stuck or busy elsewhere" : label.text].push_back(group.WorldRank(i));
  }
  return absl::StrJoin(ranks, "; ", [](std::string* out, const auto& entry) {
    const bool one = entry.second.size() == 1;
    absl::StrAppend(out, one ? "rank " : "ranks ", absl::StrJoin(entry.second, ", "),
                    one ? " is " : " are ", entry.first);
  });
}

// Ranks may outnumber cores, so one that waits gives its core away. But data moves only while both
// ends poll, so it sleeps only if the others have not come, or the transfer has stalled.
void Idle(Clock::duration waited, bool moving_data) {
  using std::chrono::milliseconds;
  if (waited < milliseconds(moving_data ? 1000 : 20)) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<Clock::duration>(waited / 128, milliseconds(2)));
}

}  // namespace

// Takes the first transfer one stage further, if that needs no waiting.
bool Stream::Advance() try {
  Running& running = TheQueue().transfers.front();
  const Transfer& transfer = running.transfer;
  if (running.request && !running.request->Done()) return false;
  if (running.moving_data) {
    if (transfer.after) transfer.after();
    TheQueue().transfers.pop_front();
    return true;
  }
  const Mesh::Line line =
      Mesh::current_ ? Mesh::current_->lines_[static_cast<int>(transfer.axis)] : Mesh::Line();
  Communicator* const communicator = line.communicator;
  if (communicator && !running.span)
    running.span = std::make_unique<timeline::Span>(timeline::Lane::kCollectives, transfer.what);
  if (communicator && transfer.collective && running.labels.empty()) {
    running.request = ExchangeLabels(running, *communicator);
    return true;
  }
  if (std::ranges::adjacent_find(running.labels, std::not_equal_to(), &Label::key) !=
      running.labels.end()) {
    Fail("the ranks are out of step: ", WhoDoesWhat(running));
  }
  if (Accelerator* accelerator = AcceleratorOf(transfer.device)) {
    auto end = accelerator->RunAside(kCommunicationStream, [&] {
      if (transfer.before) transfer.before();
      if (line.on_device && transfer.start) transfer.start(*line.on_device);
      if (transfer.after) transfer.after();
    });
    TheQueue().queued.push_back({std::move(running.transfer), std::move(end)});
    TheQueue().transfers.pop_front();
    return true;
  }
  if (transfer.before) transfer.before();
  running.request = communicator && transfer.start ? transfer.start(*communicator) : nullptr;
  running.moving_data = true;
  return true;
} catch (...) {
  Abandon();
  throw;
}

void Stream::Add(Transfer transfer) {
  TheQueue().transfers.push_back({std::move(transfer)});
  Poll();
}

void Stream::Poll() {
  std::erase_if(TheQueue().messages,
                [](const Message& message) { return message.request->Done(); });
  while (!TheQueue().transfers.empty() && Advance()) {
  }
}

void Stream::Wait(size_t left) {
  for (Clock::time_point since = Clock::now(); TheQueue().transfers.size() > left;) {
    bool moved = false;
    for (int poll = 0; poll < kPollsAtATime && !moved; ++poll) moved = Advance();
    if (moved) {
      since = Clock::now();
      continue;
    }
    const Running& running = TheQueue().transfers.front();
    const Clock::duration waited = Clock::now() - since;
    const double timeout = Mesh::current_->timeout_seconds_;
    if (!running.transfer.patient && std::chrono::duration<double>(waited).count() > timeout) {
      const std::string state = WhoDoesWhat(running);
      Abandon();
      Fail("timed out after ", timeout, " seconds: ", state);
    }
    Idle(waited, running.moving_data);
  }
  std::list<Queued>& queued = TheQueue().queued;
  for (; queued.size() + TheQueue().transfers.size() > left; queued.pop_front())
    queued.front().end->Join();
}

void Stream::WaitFor(const void* filled) {
  const auto after_last = [&](const auto& list) -> size_t {
    return std::distance(list.rbegin(),
                         std::find_if(list.rbegin(), list.rend(), [&](const auto& entry) {
                           return std::ranges::count(entry.transfer.fills, filled) != 0;
                         }));
  };
  const size_t later = after_last(TheQueue().transfers);
  Wait(later < TheQueue().transfers.size() ? later : later + after_last(TheQueue().queued));
}

std::shared_ptr<Request> Stream::Post(Direction direction, Span values, int rank,
                                      std::shared_ptr<void> buffer) {
  const Mesh& mesh = *Mesh::current_;
  const bool sends = direction == Direction::kSend;
  const auto start = [&](Communicator& channel, int other) {
    return sends ? channel.Send(values, other) : channel.Receive(values, other);
  };
  std::shared_ptr<Request> request;
  if (Accelerator* accelerator = AcceleratorOf(CurrentDevice())) {
    const auto message = std::make_shared<QueuedMessage>();
    message->end = accelerator->RunAside(kFirstChannel + 2 * rank + sends, [&] {
      start(*(sends ? mesh.sending_ : mesh.receiving_)[rank], rank > Group(Axis::kPipeline).rank());
    });
    request = message;
  } else {
    request = start(*mesh.lines_[static_cast<int>(Axis::kPipeline)].communicator, rank);
  }
  TheQueue().messages.push_back({request, std::move(buffer)});
  return request;
}

void Stream::Await(Request& message, const std::string& what) {
  const timeline::Span span(timeline::Lane::kMessages, what);
  message.Join();
  const Clock::time_point since = Clock::now();
  for (int64_t polls = 1; !message.Done(); ++polls) {
    if (polls % kPollsAtATime != 0) continue;
    Poll();
    const Clock::duration waited = Clock::now() - since;
    const double timeout = Mesh::current_->timeout_seconds_;
    Require(std::chrono::duration<double>(waited).count() <= timeout, "timed out after ", timeout,
            " seconds: rank ", Group(Axis::kWorld).rank(), " is ", what);
    Idle(waited, true);
  }
}

void Stream::AwaitMessages(const std::string& what) {
  for (const Message& message : std::vector(TheQueue().messages)) Await(*message.request, what);
  Poll();
}

void Stream::Abandon() {
  Queue& queue = TheQueue();
  // Later kernels may reuse their memory. A device that cannot even wait will run none.
  try {
    for (const Queued& queued : queue.queued) queued.end->Join();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  queue.queued.clear();
  std::ranges::move(std::exchange(queue.messages, {}),
                    std::back_inserter(queue.abandoned_messages));
  if (queue.transfers.empty()) return;
  queue.transfers.front().span = nullptr;
  queue.abandoned.splice(queue.abandoned.end(), queue.transfers, queue.transfers.begin());
  queue.transfers.clear();
}

}  // namespace lockstep::distributed
