#include "distributed/mesh.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "core/accelerator.h"
#include "core/buffer.h"
#include "core/error.h"
#include "distributed/host.h"
#include "distributed/stream.h"
#include "distributed/waiting.h"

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
    : rank_(rank), rehearses_(true), hidden_(current_), timeout_seconds_(options.timeout_seconds) {
  Arrange(ranks, options);
  current_ = this;
}

void Mesh::Arrange(int ranks, const MeshOptions& options) {
  const int tensor = options.tensor_degree;
  const int pipeline = options.pipeline_degree;
  Require(tensor >= 1 && pipeline >= 1 && ranks % (int64_t{tensor} * pipeline) == 0,
          "the tensor degree ", tensor, " times the pipeline degree ", pipeline,
          " does not divide the ", ranks, " ranks");
  const int model = tensor * pipeline;
  const int data = ranks / model;
  const int sharding = options.sharding_degree == 0 ? data : options.sharding_degree;
  Require(sharding >= 1 && data % sharding == 0, "the sharding degree ", sharding,
          " does not divide the data-parallel degree ", data);
  lines_ = {Line{ranks, 1},    {data, model},      {data / sharding, sharding * model},
            {sharding, model}, {pipeline, tensor}, {tensor, 1}};
}

void Mesh::ConnectDevices() {
  Require(make_device_communicator != nullptr,
          "this build has no NCCL; build it with --config=cuda");
  CheckDevices(*AcceleratorOf(CurrentDevice()));
  const auto connect = [&](Communicator& host) {
    return owned_.emplace_back(make_device_communicator(host, timeout_seconds_)).get();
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
  const Buffer token(sizeof(int64_t), CurrentDevice());
  const Span greeting{token.data(), DType::kI64, 1};
  for (int low = 0; low < stages.size(); ++low) {
    for (int high = low + 1; high < stages.size(); ++high) {
      const bool member = own == low || own == high;
      const auto pair =
          lines_[static_cast<int>(Axis::kPipeline)].communicator->Split(member ? 0 : 1);
      if (!member) continue;
      const int other = low + high - own;
      for (const int sender : {low, high}) {
        Communicator* channel = (sender == own ? sending_ : receiving_)[other] = connect(*pair);
        // The first message waits for the other rank to connect, which a pipeline's send must not.
        sender == own ? channel->Send(greeting, other > own)
                      : channel->Receive(greeting, other > own);
      }
    }
  }
  AcceleratorOf(CurrentDevice())->Synchronize();
}

Mesh::~Mesh() {
  if (!rehearses_) Stream::Abandon();
  current_ = hidden_;
}

int Group::size() const {
  return Mesh::current_ ? Mesh::current_->lines_[static_cast<int>(axis_)].size : 1;
}

int Group::rank() const {
  const Mesh* mesh = Mesh::current_;
  return mesh ? mesh->rank_ / mesh->lines_[static_cast<int>(axis_)].stride % size() : 0;
}

int Group::WorldRank(int rank) const {
  const Mesh* mesh = Mesh::current_;
  return mesh ? mesh->rank_ + (rank - this->rank()) * mesh->lines_[static_cast<int>(axis_)].stride
              : 0;
}

}  // namespace lockstep::distributed
