#include "io/debug_log.h"

#include <cstdlib>

#include "absl/strings/str_format.h"
#include "core/error.h"
#include "glog/logging.h"
#include "io/file.h"

namespace lockstep {
namespace {

// Every launcher that Lockstep runs under sets it, before MPI has started.
const char* LaunchedRank() {
  const char* rank = std::getenv("PMIX_RANK");
  return rank ? rank : "0";
}

void WritePrefix(std::ostream& out, const google::LogMessage& message, void* /*data*/) {
  const google::LogMessageTime& time = message.time();
  out << absl::StrFormat("[%02d:%02d:%02d.%06d rank %s %s:%d]", time.hour(), time.min(), time.sec(),
                         time.usec(), LaunchedRank(), message.basename(), message.line());
}

}  // namespace

void StartDebugLog() {
  if (google::IsGoogleLoggingInitialized()) return;
  // FLAGS_log_dir would also take other variables, such as that of a test's scratch folder.
  const char* folder = std::getenv("GLOG_log_dir");
  FLAGS_logtostderr = FLAGS_logtostderr || folder == nullptr || *folder == '\0';
  FLAGS_logbuflevel = -1;  // A rank that is killed must leave its last lines.
  google::InitGoogleLogging("lockstep");
  google::InstallPrefixFormatter(WritePrefix);
  if (FLAGS_logtostderr) return;
  WithContext("GLOG_log_dir", [&] { MakeFolders(folder); });
  const std::string start = JoinPath(folder, absl::StrCat("rank", LaunchedRank(), "."));
  google::SetLogDestination(google::GLOG_INFO, start.c_str());
  google::SetLogSymlink(google::GLOG_INFO, "");
}

}  // namespace lockstep
