#include "distributed/mesh.h"

#include <algorithm>

#include "core/error.h"
#include "distributed/stream.h"

namespace lockstep::distributed {

const Mesh* Mesh::current_ = nullptr;

Mesh::Mesh(Communicator* world, const MeshOptions& options)
    : rank_(world ? world->rank() : 0), timeout_seconds_(options.timeout_seconds) {
  Require(current_ == nullptr, "the process already has a mesh");
  Require(timeout_seconds_ > 0, "the timeout must be above zero");
  const int ranks = world ? world->size() : 1;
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
  }
  current_ = this;
}

Mesh::~Mesh() {
  Stream::Abandon();
  current_ = nullptr;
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
