#include "distributed/mesh.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/memory/accelerator.h"
#include "core/memory/buffer.h"
#include "distributed/axes.h"
#include "distributed/health/waiting.h"
#include "distributed/host.h"
#include "distributed/stream.h"

namespace lockstep::distributed {

namespace {

DeviceCommunicatorMaker make_device_communicator = nullptr;

void CheckDevices(const Accelerator& device) {
  char host[256] = {};
  gethostname(host, sizeof(host) - 1);
  const std::vector<std::string> places =
      GatherText(absl::StrCat(device.Identity(), " of ", host), "comparing the GPUs");
  const std::vector<std::string> models = GatherText(device.Model(), "comparing the GPUs' models");
  std::map<std::string, size_t> users;
  for (size_t rank = 0; rank < places.size(); ++rank) {
    const auto [user, is_new] = users.emplace(places[rank], rank);
    Require(is_new, "ranks ", user->second, " and ", rank, " would share the GPU ", places[rank],
            "; start at most one rank for each GPU");
    Require(models[rank] == models[0], "the GPUs of ranks 0 and ", rank, " are ", models[0],
            " and ", models[rank], ", which round differently; use GPUs of one model");
  }
}

}  // namespace

bool RegisterDeviceCommunicator(DeviceCommunicatorMaker make) {
  make_device_communicator = make;
  return true;
}

std::string_view AxisName(Axis axis) {
  return std::ranges::find(kAxisRows, axis, &AxisRow::axis)->name;
}

Axis AxisNamed(std::string_view name) {
  const AxisRow* row = std::ranges::find(kAxisRows, name, &AxisRow::name);
  Require(row != std::end(kAxisRows), "the mesh has no axis '", name, "'");
  return row->axis;
}

const Mesh* Mesh::current_ = nullptr;

Mesh::Mesh(Communicator* world, const MeshOptions& options)
    : rank_(world ? world->rank() : 0), timeout_seconds_(options.timeout_seconds) {
  Require(current_ == nullptr, "the process already has a mesh");
  Require(timeout_seconds_ > 0, "the timeout must be above zero");
  SetTimeout(timeout_seconds_);
  const int ranks = world ? world->size() : 1;
  Arrange(ranks, options);
  for (Line& line : lines_) {
    if (line.size == 1 || world == nullptr) continue;
    // Axes with the same ranks share a communicator, so that collectives out of step meet.
    const Line* same = std::find_if(lines_.data(), &line, [&](const Line& other) {
      return other.size == line.size && other.stride == line.stride;
    });
    if (same != &line) {
      line.communicator = same->communicator;
    } else {
      const int first = rank_ - rank_ / line.stride % line.size * line.stride;
      line.communicator = owned_.emplace_back(world->Split(first)).get();
    }
    line.on_device = line.communicator;
  }
  current_ = this;
  try {
    if (ranks > 1 && CurrentDevice() != Device::kCpu) ConnectDevices();
  } catch (...) {
    current_ = nullptr;
    throw;
  }
}

Mesh::Mesh(int rank, int ranks, const MeshOptions& options)
    : rank_(rank), hidden_(current_), timeout_seconds_(options.timeout_seconds) {
  Arrange(ranks, options);
  current_ = this;
}

void Mesh::Arrange(int ranks, const MeshOptions& options) {
  lines_[static_cast<int>(Axis::kWorld)] = {ranks, 1};
  int taken = 1;  // The product of the degrees so far, within one axis.
  std::string degrees;
  for (const AxisRow& row : kAxisRows) {
    const Line whole = LineOf(row.within);
    const int left = whole.size / taken;
    const bool takes_all = !row.degree || (row.zero_takes_all && options.*row.degree == 0);
    const int size = takes_all ? left : options.*row.degree;
    if (size != 1) {
      absl::StrAppend(&degrees, degrees.empty() ? "the " : " times the ", row.name, " degree ",
                      size);
    }
    Require(size >= 1 && left % size == 0, degrees, " does not divide the ", whole.size,
            " ranks of the ", AxisName(row.within), " axis");
    lines_[static_cast<int>(row.axis)] = {size, whole.stride * taken};
    taken = row.degree ? taken * size : 1;
    if (!row.degree) degrees.clear();
  }
}

void Mesh::ConnectDevices() {
  Require(make_device_communicator != nullptr,
          "this build has no NCCL; build it with --config=cuda");
  CheckDevices(*AcceleratorOf(CurrentDevice()));
  const auto connect = [&](Communicator& host, bool is_channel = false) {
    return owned_.emplace_back(make_device_communicator(host, timeout_seconds_, is_channel)).get();
  };
  for (Line& line : lines_) {
    if (line.communicator == nullptr) continue;
    const Line* first =
        std::ranges::find(lines_.data(), &line, line.communicator, &Line::communicator);
    line.on_device = first != &line ? first->on_device : connect(*line.communicator);
  }
  const Group stages(Axis::kPipeline);
  const int own = stages.rank();
  sending_.resize(stages.size());
  receiving_.resize(stages.size());
  const Buffer tokens((Group(Axis::kWorld).size() + 1) * int64_t{sizeof(int64_t)}, CurrentDevice());
  const Span greeting{tokens.data(), DType::kI64, 1};
  // Two ranks connect at their first message, which must not come while a receive is pending.
  for (const Axis axis : {Axis::kTensor, Axis::kContext, Axis::kPipeline, Axis::kExpert}) {
    std::vector<Communicator::Message> sends;
    std::vector<Communicator::Message> receives;
    for (int rank = 0; rank < Group(axis).size(); ++rank) {
      if (rank == Group(axis).rank()) continue;
      sends.push_back({greeting, rank});
      receives.push_back({greeting.Part(rank + 1, 1), rank});
    }
    if (sends.empty()) continue;
    LineOf(axis).on_device->Exchange(sends, receives);
    AcceleratorOf(CurrentDevice())->Synchronize();
  }
  for (int low = 0; low < stages.size(); ++low) {
    for (int high = low + 1; high < stages.size(); ++high) {
      const bool member = own == low || own == high;
      const auto pair = LineOf(Axis::kPipeline).communicator->Split(member ? 0 : 1);
      if (!member) continue;
      const int other = low + high - own;
      for (const int sender : {low, high}) {
        Communicator* channel = (sender == own ? sending_ : receiving_)[other] =
            connect(*pair, /*is_channel=*/true);
        // The first message waits for the other rank to connect, which a pipeline's send must not.
        sender == own ? channel->Send(greeting, other > own)
                      : channel->Receive(greeting, other > own);
      }
    }
  }
  AcceleratorOf(CurrentDevice())->Synchronize();
}

Mesh::~Mesh() {
  if (hidden_ == nullptr) Stream::Abandon();
  current_ = hidden_;
}

int Group::size() const { return Mesh::current_ ? Mesh::current_->LineOf(axis_).size : 1; }

int Group::rank() const {
  const Mesh* mesh = Mesh::current_;
  return mesh ? mesh->rank_ / mesh->LineOf(axis_).stride % size() : 0;
}

int Group::WorldRank(int rank) const {
  const Mesh* mesh = Mesh::current_;
  return mesh ? mesh->rank_ + (rank - this->rank()) * mesh->LineOf(axis_).stride : 0;
}

}  // namespace lockstep::distributed
