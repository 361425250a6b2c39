// The hub client, against a server that the test runs on the loopback interface.
#include "io/hub/hub.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "absl/strings/str_split.h"
#include "core/testing.h"
#include "io/file.h"
#include "io/hub/settings.h"
#include "io/sha256.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

constexpr char kAbsent[] = "404 No\r\nX-Error-Code: EntryNotFound\r\nX-Repo-Commit: c1\r\n\r\n";
constexpr char kBare404[] = "404 No\r\n\r\n";
constexpr char kDrop[] = "";  // The connection closes with no reply.

class Server {
 public:
  Server() : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    Require(bind(socket_, generic, size) == 0 && listen(socket_, 8) == 0, "cannot listen");
    getsockname(socket_, generic, &size);
    url = absl::StrCat("http://127.0.0.1:", ntohs(address.sin_port));
    thread_ = std::thread([this] { Serve(); });
  }

  ~Server() {
    shutdown(socket_, SHUT_RDWR);
    thread_.join();
    close(socket_);
  }

  // A reply starts at its status code. They are given in turn, and the last one for ever. An empty
  // path stands for all that have none.
  template <typename... Replies>
  void Answer(const std::string& path, const Replies&... replies) {
    const std::scoped_lock lock(mutex_);
    replies_[path] = {replies...};
  }

  int64_t TakeCount() {
    return std::ssize(
        std::vector<std::string>(absl::StrSplit(TakeRequests(), "\r\n\r\n", absl::SkipEmpty())));
  }

  std::string TakeRequests() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(requests_, "");
  }

  std::string url;

 private:
  void Serve() {
    for (int client = 0; (client = accept(socket_, nullptr, nullptr)) >= 0; close(client)) {
      std::string request;
      for (char c = 0; !request.ends_with("\r\n\r\n") && read(client, &c, 1) == 1;) request += c;
      const std::scoped_lock lock(mutex_);
      requests_ += request;
      const auto found = replies_.find(request.substr(4, request.find(' ', 4) - 4));
      std::deque<std::string>& queue = found == replies_.end() ? replies_[""] : found->second;
      const std::string reply = queue[0].empty() ? "" : "HTTP/1.1 " + queue[0];
      if (queue.size() > 1) queue.pop_front();
      send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
    }
  }

  int socket_;
  std::mutex mutex_;
  std::map<std::string, std::deque<std::string>> replies_ = {{"", {kAbsent}}};
  std::string requests_;
  std::thread thread_;
};

class Hub : public testing::Test {
 protected:
  void SetUp() override {
    setenv("HF_HOME", ScratchPath("home").c_str(), 1);
    setenv("HF_ENDPOINT", server_.url.c_str(), 1);
    setenv("HF_TOKEN", "secret", 1);
  }

  void TearDown() override {
    for (const char* name : set_) unsetenv(name);
  }

  void Set(const char* name, const std::string& value) {
    setenv(name, value.c_str(), 1);
    set_.push_back(name);
  }

  static ModelFiles Model() { return ModelFiles("org/model", std::chrono::milliseconds(0)); }
  static std::string Path(const std::string& file) { return "/org/model/resolve/main/" + file; }
  static std::string Cache(const std::string& path) {
    return ScratchPath("home/hub/models--org--model/" + path);
  }

  void Fill(const std::vector<std::string>& files) {
    for (const std::string& file : files) {
      server_.Answer(Path(file), Ok("c1", file));
      Model().Get(file);
    }
    server_.TakeRequests();
  }

  // The reply for "hello world", of which only `body` arrives.
  static std::string Part(const std::string& status, const std::string& body, int length = 11,
                          const std::string& whole = "hello world") {
    return absl::StrCat(status, "\r\nX-Repo-Commit: c1\r\nETag: \"", Sha256::Of(whole),
                        "\"\r\nContent-Length: ", length, "\r\n\r\n", body);
  }

  static std::string Rest(int from) {
    return absl::StrCat("206 Part\r\nContent-Range: bytes ", from, "-10/11");
  }

  static std::string Ok(const std::string& commit, const std::string& body) {
    return absl::StrCat("200 OK\r\nX-Repo-Commit: ", commit, "\r\nContent-Length: ", body.size(),
                        "\r\n\r\n", body);
  }

  static constexpr char kFile[] = "/org/model/resolve/main/a.json";
  Server server_;
  std::vector<const char*> set_;
};

TEST_F(Hub, DownloadsAFileInAFolder) {
  server_.Answer("", Ok("c1", "{}"));
  EXPECT_EQ(ReadFile(Model().Get("1_Pooling/config.json")), "{}");
}

TEST_F(Hub, DownloadsIntoTheStandardCacheAndThenNeedsNoNetwork) {
  server_.Answer(kFile, Ok("c1", "hello"));
  ModelFiles files = Model();
  EXPECT_EQ(files.Get("a.json"), ScratchPath("home/hub/models--org--model/snapshots/c1/a.json"));
  EXPECT_EQ(files.Find("b.json"), std::nullopt);
  EXPECT_THAT(server_.TakeRequests(), HasSubstr("Bearer secret"));
  EXPECT_EQ(ReadFile(Model().Get("a.json")), "hello");
  EXPECT_EQ(Model().Find("b.json"), std::nullopt);
  Set("HF_HUB_OFFLINE", "1");
  EXPECT_FAILS(Model().Get("c.json"), "HF_HUB_OFFLINE");
  EXPECT_FAILS(ModelFiles("org/other").Get("a.json"), "no such model in the hub cache");
  EXPECT_EQ(server_.TakeRequests(), "");
}

TEST_F(Hub, TakesEveryFileFromOneCommit) {
  server_.Answer(kFile, Ok("c1", "a"));
  server_.Answer("/org/model/resolve/main/b.json", Ok("c2", "newer"));
  server_.Answer("/org/model/resolve/c1/b.json", Ok("c1", "matching"));
  ModelFiles files = Model();
  files.Get("a.json");
  EXPECT_EQ(ReadFile(files.Get("b.json")), "matching");
}

TEST_F(Hub, ABrokenDownloadIsNeverKept) {
  for (const std::string& reply :
       {std::string("200 OK\r\nContent-Length: 9\r\n\r\nhel"), std::string("200 OK\r\n\r\nhel"),
        std::string("200 OK\r\nX-Linked-Size: 5\r\nContent-Length: 3\r\n\r\nhel"),
        std::string("500 Oops\r\n\r\n"),
        std::string("200 OK\r\nContent-Type: text/html\r\nContent-Length: 6\r\n\r\nLog in"),
        "200 OK\r\nETag: \"" + Sha256::Of("hello") + "\"\r\nContent-Length: 5\r\n\r\nhallo"}) {
    server_.Answer(kFile, reply);
    EXPECT_FAILS(Model().Get("a.json"), "nothing was kept");
    EXPECT_THAT(ListFolder(Cache("blobs")), IsEmpty());
  }
  server_.Answer(kFile, Ok("c1", "hello"));
  EXPECT_EQ(ReadFile(Model().Get("a.json")), "hello");
}

TEST_F(Hub, TheTokenDoesNotFollowARedirect) {
  Server storage;
  storage.Answer("/blob", Part("200 OK", "hello"), Part(Rest(5), " world", 6));
  server_.Answer(kFile,
                 "302 Found\r\nX-Repo-Commit: c1\r\nLocation: " + storage.url + "/blob\r\n\r\n");
  EXPECT_THAT(Model().Get("a.json"), HasSubstr("/c1/"));
  EXPECT_THAT(storage.TakeRequests(),
              AllOf(HasSubstr("Range: bytes=5-"), Not(HasSubstr("secret"))));
}

TEST_F(Hub, SaysWhyANameIsUnknown) {
  EXPECT_FAILS(ModelFiles("./missing"), "there is no folder ./missing");
  EXPECT_FAILS(Model().Get("a.json"), "org/model has no a.json");
  server_.Answer(kFile, kBare404);
  EXPECT_FAILS(Model().Get("a.json"), "no model of that name");
  EXPECT_FAILS(Model().Get("../a.json"), "outside its folder");
  server_.Answer(kFile, "401 No\r\n\r\n");
  EXPECT_FAILS(Model().Get("a.json"), "HF_TOKEN");
  server_.Answer(kFile, "403 No\r\nX-Error-Code: GatedRepo\r\nX-Error-Message: Ask \x1bus\r\n\r\n");
  server_.TakeRequests();
  EXPECT_FAILS(Model().Get("a.json"),
               "gated (status 403: Ask us); ask for access at " + server_.url);
  EXPECT_EQ(server_.TakeCount(), 1);
}

TEST_F(Hub, AFailureHasTheKindOfItsCause) {
  using Code = absl::StatusCode;
  for (const auto& [reply, code] : std::map<std::string, Code>{
           {kBare404, Code::kNotFound},
           {"403 No\r\n\r\n", Code::kPermissionDenied},
           {"500 Oops\r\n\r\n", Code::kUnavailable},
           {"200 OK\r\nETag: \"" + Sha256::Of("a") + "\"\r\nContent-Length: 1\r\n\r\nb",
            Code::kDataLoss}}) {
    server_.Answer(kFile, reply);
    EXPECT_EQ(CatchErrors([&] { Model().Get("a.json"); }).code(), code) << reply;
  }
}

TEST_F(Hub, OnlyTheHubsOwnWordMarksAFileAsAbsent) {
  Fill({"config.json"});
  server_.Answer(kFile, kBare404);
  EXPECT_EQ(Model().Find("a.json"), std::nullopt);  // As a mirror says it.
  server_.Answer(kFile, "404 No\r\nX-Error-Code: RevisionNotFound\r\nX-Repo-Commit: c1\r\n\r\n");
  EXPECT_FAILS(Model().Find("a.json"), "no longer has the cached commit c1");
  server_.Answer(kFile, "302 Found\r\nX-Repo-Commit: c1\r\nLocation: /blob\r\n\r\n");
  EXPECT_FAILS(Model().Find("a.json"), "status 404");
  EXPECT_THAT(ListFolder(Cache(".no_exist")), IsEmpty());
  EXPECT_EQ(Model().Find("b.json"), std::nullopt);
  EXPECT_THAT(ListFolder(Cache(".no_exist/c1")), testing::ElementsAre("b.json"));
  // A wrong mark does not hide a file that is needed.
  server_.Answer(Path("b.json"), Ok("c1", "b"));
  EXPECT_EQ(ReadFile(Model().Get("b.json")), "b");
  EXPECT_THAT(ListFolder(Cache(".no_exist/c1")), IsEmpty());
}

TEST_F(Hub, ABare404IsAFaultOfAServerThatHasACodeForAbsence) {
  Fill({"config.json"});
  server_.Answer(kFile, kBare404);
  ModelFiles later = Model();
  later.Find("b.json");
  EXPECT_FAILS(later.Find("a.json"), "a.json of org/model from the hub failed");
  ModelFiles earlier = Model();
  earlier.Find("a.json");
  EXPECT_FAILS(earlier.Find("c.json"), "a.json of org/model from the hub failed");
}

TEST_F(Hub, RetriesWhatMayPass) {
  server_.Answer(kFile, "429 Slow\r\nRetry-After: 0\r\n\r\n", "503 Down\r\n\r\n", kDrop,
                 "408 Late\r\n\r\n", "502 Bad\r\n\r\n", Ok("c1", "hello"));
  EXPECT_EQ(ReadFile(Model().Get("a.json")), "hello");
  server_.TakeRequests();
  server_.Answer("", "503 Down\r\n\r\n");
  EXPECT_FAILS(Model().Get("b.json"), "status 503");
  EXPECT_EQ(server_.TakeCount(), 6);
  server_.Answer("", "429 Slow\r\nRetry-After: 3600\r\n\r\n");
  EXPECT_FAILS(Model().Get("b.json"), "try again in 3600 s");
  server_.Answer("", "429 Slow\r\nRateLimit: \"resolvers\";r=0;t=900\r\n\r\n");
  EXPECT_FAILS(Model().Get("b.json"), "try again in 900 s");
}

TEST_F(Hub, ResumesABrokenDownload) {
  const auto download = [&](const auto&... replies) {
    RemoveAll(Cache(""));
    server_.Answer(kFile, replies...);
    return ReadFile(Model().Get("a.json"));
  };
  const std::string start = Part("200 OK", "hell");
  const std::string whole = Part("200 OK", "hello world");
  // More breaks than there are retries, each after some progress.
  EXPECT_EQ(download(start, Part(Rest(4), "o", 7), Part(Rest(5), " ", 6), Part(Rest(6), "w", 5),
                     Part(Rest(7), "o", 4), Part(Rest(8), "r", 3), Part(Rest(9), "ld", 2)),
            "hello world");
  EXPECT_THAT(server_.TakeRequests(), HasSubstr("Range: bytes=9-"));
  EXPECT_EQ(download(start, whole), "hello world");  // The server ignores the range.
  EXPECT_EQ(download(start, Part(Rest(5), " world", 6), whole), "hello world");
  EXPECT_EQ(download(start, Part(Rest(4), "O WORLD", 7, "HELLO WORLD"), whole), "hello world");
  EXPECT_EQ(download(start, "416 No\r\n\r\n", whole), "hello world");
  EXPECT_THAT(ListFolder(Cache("blobs")), testing::ElementsAre(Sha256::Of("hello world")));
}

TEST_F(Hub, ServesACachedModelAtOnceWhenTheHubIsDown) {
  Fill({"config.json", "model.safetensors"});
  for (const char* reply : {"503 Down\r\n\r\n", "429 Slow\r\n\r\n", "401 No\r\n\r\n", kDrop}) {
    server_.Answer("", reply);
    server_.Answer(Path("config.json"), reply);
    ModelFiles files = Model();
    EXPECT_EQ(files.Find("added_tokens.json"), std::nullopt);
    EXPECT_EQ(files.Find("generation_config.json"), std::nullopt);
    EXPECT_EQ(ReadFile(files.Get("model.safetensors")), "model.safetensors");
    EXPECT_EQ(server_.TakeCount(), 2);
    EXPECT_FAILS(files.Get("b.json"), "only the cache was read");
    EXPECT_FAILS(files.Find("tokenizer_config.json"), "nothing was kept");
  }
  EXPECT_THAT(ListFolder(Cache(".no_exist")), IsEmpty());
}

TEST_F(Hub, AFailedRequestIsNoAbsentFileWhileTheHubIsUp) {
  Fill({"config.json", "model.safetensors"});
  server_.Answer(kFile, kDrop);
  EXPECT_FAILS(Model().Find("a.json"), "a.json of org/model from the hub failed");
  server_.Answer(kFile, kDrop, kDrop, Ok("c1", "hello"));
  EXPECT_NE(Model().Find("a.json"), std::nullopt);
  // The hub goes down half way through a model.
  ModelFiles files = Model();
  files.Find("b.json");
  server_.Answer("", kDrop);
  server_.Answer(Path("config.json"), kDrop);
  EXPECT_FAILS(files.Find("c.json"), "c.json of org/model from the hub failed");
}

TEST_F(Hub, FindsTheTokenAsPythonDoes) {
  Set("HF_TOKEN", " secret\r\n");
  Fill({"config.json"});
  Model().Find("a.json");
  EXPECT_THAT(server_.TakeRequests(), HasSubstr("Bearer secret\r\nUser-Agent"));
  WriteFile(ScratchPath("home/token"), "saved\n");
  Set("HUGGING_FACE_HUB_TOKEN", "older");
  EXPECT_EQ(HubToken(), "secret");
  unsetenv("HF_TOKEN");
  EXPECT_EQ(HubToken(), "older");
  unsetenv("HUGGING_FACE_HUB_TOKEN");
  EXPECT_EQ(HubToken(), "saved");
  WriteFile(ScratchPath("other"), "elsewhere");
  Set("HF_TOKEN_PATH", "$HF_HOME/../other");
  EXPECT_EQ(HubToken(), "elsewhere");
  Set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "Yes");
  Model().Find("b.json");
  EXPECT_THAT(server_.TakeRequests(), AllOf(HasSubstr("GET"), Not(HasSubstr("Authorization"))));
}

TEST_F(Hub, ReadsTheEnvironmentAsPythonDoes) {
  Set("HF_HUB_DISABLE_SYMLINKS", "1");
  Fill({"config.json"});
  EXPECT_FALSE(std::filesystem::is_symlink(Model().Get("config.json")));
  Set("TRANSFORMERS_OFFLINE", "1");
  EXPECT_FAILS(Model().Get("a.json"), "TRANSFORMERS_OFFLINE is set");
  EXPECT_EQ(server_.TakeCount(), 0);
  Set("HOME", "/users/me");
  Set("HF_HOME", "~/my models");
  EXPECT_EQ(HubSettings::FromEnvironment().cache, "/users/me/my models/hub");
  Set("HUGGINGFACE_HUB_CACHE", "${HOME}s/$UNSET_NAME/~$");
  EXPECT_EQ(HubSettings::FromEnvironment().cache, "/users/mes/$UNSET_NAME/~$");
  Set("HF_HUB_CACHE", "~");
  EXPECT_EQ(HubSettings::FromEnvironment().cache, "/users/me");
  Set("HF_HUB_DOWNLOAD_TIMEOUT", "30");
  EXPECT_EQ(HubSettings::FromEnvironment().stall_seconds, 30);
  Set("HF_HUB_ETAG_TIMEOUT", "soon");
  EXPECT_FAILS(Model(), "HF_HUB_ETAG_TIMEOUT=soon");
}

}  // namespace
}  // namespace lockstep
