#include "distributed/launch/error_streams.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "core/error.h"

namespace lockstep::distributed {
namespace {

void Show(int descriptor) {
  char piece[4096];
  for (ssize_t count = 0; (count = read(descriptor, piece, sizeof(piece))) > 0;)
    std::fwrite(piece, 1, count, stderr);
}

}  // namespace

ErrorStreams::ErrorStreams() : held_(memfd_create("mpirun", MFD_CLOEXEC)) {
  Require(held_ >= 0 && pipe2(pipe_, O_CLOEXEC) == 0 && fcntl(pipe_[0], F_SETFL, O_NONBLOCK) == 0,
          "cannot make a pipe: ", std::strerror(errno));
}

ErrorStreams::~ErrorStreams() {
  for (const int descriptor : {pipe_[0], pipe_[1], held_}) close(descriptor);
}

void ErrorStreams::ShowRanks() const { Show(pipe_[0]); }

void ErrorStreams::ShowLauncher() const {
  lseek(held_, 0, SEEK_SET);
  Show(held_);
}

}  // namespace lockstep::distributed
