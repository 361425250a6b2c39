#include "distributed/stream.h"

#include <algorithm>
#include <list>

#include "core/error.h"
#include "core/math/random.h"
#include "core/memory/accelerator.h"
#include "core/timeline.h"
#include "distributed/health/activity.h"
#include "distributed/health/waiting.h"

namespace lockstep::distributed {
namespace {

struct Label {
  static Label Of(const std::string& what) {
    Label label{FoldKey(0, what) | 1};
    what.copy(label.text, sizeof(label.text) - 1);
    return label;
  }

  Span span(int64_t count = 1) { return {this, DType::kBool, count * int64_t{sizeof(Label)}}; }

  uint64_t key;  // Zero until it has come.
  char text[120];
};

struct Running {
  Transfer transfer;
  std::vector<Label> labels;
  std::unique_ptr<Request> request;
  bool moving_data = false;
  std::unique_ptr<timeline::EventScope> span;
};

// On a GPU's stream.
struct Queued {
  Transfer transfer;  // Keeps its buffers.
  std::unique_ptr<DeviceEvent> end;
};

// Its label goes first, from host to host.
struct PipelineMessage final : Request {
  bool Done() override {
    if (!label_request->Done()) return false;
    if (received.key != expected.key) {
      Fail(ErrorKind::kFailedPrecondition, "the ranks are out of step: ",
           Describe({{sender, absl::StrCat("sending ", received.text)},
                     {Group(Axis::kWorld).rank(), absl::StrCat("receiving ", expected.text)}}));
    }
    return end ? joined || end->Passed() : data->Done();
  }

  void Join() override {
    if (end) end->Join();
    joined = true;
  }

  int sender = 0;
  Label expected{};
  Label received{};
  std::unique_ptr<Request> label_request;
  std::unique_ptr<Request> data;     // On the CPU.
  std::unique_ptr<DeviceEvent> end;  // On a GPU.
  bool joined = false;
};

struct PendingMessage {
  std::shared_ptr<Request> request;
  std::shared_ptr<void> buffer;
};

struct Queue {
  std::vector<PendingMessage> messages;
  std::vector<PendingMessage> abandoned_messages;
  std::list<Queued> queued;  // They come before `transfers`.
  std::list<Running> transfers;
  std::list<Running> abandoned;  // MPI may still write their buffers.
};

Queue& TheQueue() {
  static auto* const queue = new Queue;
  return *queue;
}

std::unique_ptr<Request> ExchangeLabels(Running& running, Communicator& communicator) {
  const Transfer& transfer = running.transfer;
  running.labels.resize(communicator.size());
  Label& own = running.labels[communicator.rank()] = Label::Of(transfer.what);
  if (transfer.collective)
    return communicator.AllGather(running.labels[0].span(communicator.size()));
  std::vector<Communicator::Message> sends;
  std::vector<Communicator::Message> receives;
  for (const int rank : transfer.partners) {
    sends.push_back({own.span(), rank});
    receives.push_back({running.labels[rank].span(), rank});
  }
  return communicator.Exchange(sends, receives);
}

std::string WhoDoesWhat(const Running& running) {
  const Transfer& transfer = running.transfer;
  const Group group(transfer.axis);
  std::vector<RankState> states;
  for (int i = 0; i < group.size(); ++i) {
    if (i == group.rank()) {
      states.push_back({group.WorldRank(i), transfer.what});
    } else if (transfer.collective || transfer.partners.contains(i)) {
      const Label& label = running.labels[i];
      states.push_back(
          {group.WorldRank(i), label.key == 0 ? "stuck or busy elsewhere" : label.text});
    }
  }
  return Describe(states);
}

bool LabelsAgree(const Running& running) {
  if (running.labels.empty()) return true;
  const uint64_t own = running.labels[Group(running.transfer.axis).rank()].key;
  return std::ranges::all_of(
      running.labels, [&](const Label& label) { return label.key == 0 || label.key == own; });
}

}  // namespace

// Takes the first transfer one step further, if that needs no waiting.
bool Stream::Advance() try {
  Running& running = TheQueue().transfers.front();
  const Transfer& transfer = running.transfer;
  if (running.request && !running.request->Done()) return false;
  if (running.moving_data) {
    if (transfer.after) transfer.after();
    TheQueue().transfers.pop_front();
    return true;
  }
  const Mesh::Line line = Mesh::current_ ? Mesh::current_->LineOf(transfer.axis) : Mesh::Line();
  Communicator* const communicator = line.communicator;
  if (communicator && !running.span)
    running.span =
        std::make_unique<timeline::EventScope>(timeline::Lane::kCollectives, transfer.what);
  if (communicator && (transfer.collective || !transfer.partners.empty()) &&
      running.labels.empty()) {
    running.request = ExchangeLabels(running, *communicator);
    return true;
  }
  if (!LabelsAgree(running))
    Fail(ErrorKind::kFailedPrecondition, "the ranks are out of step: ", WhoDoesWhat(running));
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
                [](const PendingMessage& message) { return message.request->Done(); });
  while (!TheQueue().transfers.empty() && Advance()) {
  }
}

void Stream::Wait(size_t left) {
  while (TheQueue().transfers.size() > left) {
    if (Advance()) continue;
    const Running& running = TheQueue().transfers.front();
    const std::string what = running.transfer.what;  // It outlives the transfer.
    try {
      WaitUntil(Advance,
                {what, running.transfer.patient ? Patience::kWhileWorking : Patience::kNone,
                 running.moving_data, [&] { return WhoDoesWhat(running); }});
    } catch (const Error&) {
      Abandon();
      throw;
    }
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
                                      const std::string& what, std::shared_ptr<void> buffer) {
  const Mesh& mesh = *Mesh::current_;
  const Group stages(Axis::kPipeline);
  const bool sends = direction == Direction::kSend;
  const auto start = [&](Communicator& channel, Span span, int other) {
    return sends ? channel.Send(span, other) : channel.Receive(span, other);
  };
  Communicator& host = *mesh.LineOf(Axis::kPipeline).communicator;
  const auto message = std::make_shared<PipelineMessage>();
  message->sender = stages.WorldRank(rank);
  message->expected = message->received = Label::Of(what);
  message->label_request = start(host, message->received.span(), rank);
  if (Accelerator* accelerator = AcceleratorOf(CurrentDevice())) {
    message->end = accelerator->RunAside(kFirstChannel + 2 * rank + sends, [&] {
      start(*(sends ? mesh.sending_ : mesh.receiving_)[rank], values, rank > stages.rank());
    });
  } else {
    message->data = start(host, values, rank);
  }
  TheQueue().messages.push_back({message, std::move(buffer)});
  return message;
}

void Stream::Await(Request& message, const std::string& what) {
  const timeline::EventScope span(timeline::Lane::kMessages, what);
  message.Join();
  if (message.Done()) return;
  WaitUntil(
      [&] {
        Poll();
        return message.Done();
      },
      {.what = what, .moving_data = true});
}

void Stream::AwaitMessages(const std::string& what) {
  for (const PendingMessage& message : std::vector(TheQueue().messages))
    Await(*message.request, what);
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
