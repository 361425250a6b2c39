// The log for someone who debugs a job. Code writes to it with glog's VLOG: level 1 for what
// happens once, and level 2 for what happens in each step. docs/reliability.md says how to turn it
// on.
#pragma once

namespace lockstep {

// Sends the log to standard error, or under GLOG_log_dir to a file for each rank. It leaves glog
// alone in a program that has set it up itself.
void StartDebugLog();

}  // namespace lockstep
