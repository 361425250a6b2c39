// mpirun ends a failed job by asking every host, and waits forever for one that is dead or cut off.
// So does its daemon on the other side.
#pragma once

namespace lockstep::distributed {

// For a rank that is about to fail. It leaves a process that kills this host's mpirun or daemon,
// and what that started, unless it ends within a few seconds. It leaves alone any other launcher,
// and daemons that outlive their jobs on purpose.
void EndLauncherIfStuck();

}  // namespace lockstep::distributed
