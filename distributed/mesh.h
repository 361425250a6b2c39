// How a job's processes are arranged.
//
//   const distributed::Mesh mesh(distributed::MpiWorld());
//
// While a mesh lives it is the process's own, and collectives name their ranks by its axes. Without
// one, the process is alone.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace lockstep::distributed {

class Communicator;

// The data axis is the replica axis times the sharding axis. From the most distant ranks to the
// nearest, the order is replica, sharding, pipeline, context, tensor.
//
// The data axis is also the expert-replica axis times the expert axis.
enum class Axis : uint8_t {
  kWorld,
  kData,
  kReplica,
  kSharding,
  kPipeline,
  kTensor,
  kContext,
  kExpert,
  kExpertReplica
};
inline constexpr int kAxes = 9;

// The ranks that differ from this one only along one axis.
class Group {
 public:
  explicit Group(Axis axis) : axis_(axis) {}

  Axis axis() const { return axis_; }
  int rank() const;
  int size() const;

  // The rank in the world of one of the group's.
  int WorldRank(int rank) const;

 private:
  Axis axis_;
};

struct MeshOptions {
  int sharding_degree = 0;  // It divides the data-parallel degree. Zero means all of it.
  int pipeline_degree = 1;
  int tensor_degree = 1;
  double timeout_seconds = 1800;  // For each transfer.
  int context_degree = 1;         // Ranks that each hold a run of a micro-batch's tokens.
  int expert_degree = 1;          // Data-parallel ranks that share out each layer's experts.
};

class [[nodiscard]] Mesh {
 public:
  // All ranks of `world` call it together. Null stands for one process. It serves the current
  // device.
  explicit Mesh(Communicator* world, const MeshOptions& options = {});
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  ~Mesh();

 private:
  friend class Group;
  friend class DryRunMesh;
  friend class Stream;

  // The ranks of one axis that include this one: `size` of them, `stride` apart in the world.
  struct Line {
    int size = 1;
    int stride = 1;
    Communicator* communicator = nullptr;  // Null for a size of one, and in a dry run.
    Communicator* on_device = nullptr;     // For device memory. On the CPU, `communicator`.
  };

  static const Mesh* current_;

  // For a dry run.
  Mesh(int rank, int ranks, const MeshOptions& options);

  void Arrange(int ranks, const MeshOptions& options);
  void ConnectDevices();
  const Line& LineOf(Axis axis) const { return lines_[static_cast<int>(axis)]; }

  int rank_ = 0;
  const Mesh* hidden_ = nullptr;  // The mesh that a dry run hides.
  double timeout_seconds_;
  std::array<Line, kAxes> lines_;

  // On GPUs a message holds up all that follows it on its communicator. So each pair of pipeline
  // ranks has one for each direction, here by the other rank.
  std::vector<Communicator*> sending_;
  std::vector<Communicator*> receiving_;

  std::vector<std::unique_ptr<Communicator>> owned_;
};

}  // namespace lockstep::distributed
