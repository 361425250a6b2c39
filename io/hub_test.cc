// The hub client, against a server that the test runs on the loopback interface.
#include "io/hub.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <mutex>
#include <thread>

#include "core/testing.h"
#include "io/file.h"
#include "io/sha256.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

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

  // `reply` starts at the status code.
  void Answer(const std::string& path, const std::string& reply) {
    const std::scoped_lock lock(mutex_);
    replies_[path] = reply;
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
      const std::string reply =
          "HTTP/1.1 " + (found == replies_.end() ? "404 No\r\n\r\n" : found->second);
      send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
    }
  }

  int socket_;
  std::mutex mutex_;
  std::map<std::string, std::string> replies_;
  std::string requests_;
  std::thread thread_;
};

class Hub : public testing::Test {
 protected:
  void SetUp() override {
    setenv("HF_HOME", ScratchPath("home").c_str(), 1);
    setenv("HF_ENDPOINT", server_.url.c_str(), 1);
    setenv("HF_TOKEN", "secret", 1);
    unsetenv("HF_HUB_OFFLINE");
  }

  static std::string Ok(const std::string& commit, const std::string& body) {
    return absl::StrCat("200 OK\r\nX-Repo-Commit: ", commit, "\r\nContent-Length: ", body.size(),
                        "\r\n\r\n", body);
  }

  static constexpr char kFile[] = "/org/model/resolve/main/a.json";
  Server server_;
};

TEST_F(Hub, DownloadsIntoTheStandardCacheAndThenNeedsNoNetwork) {
  server_.Answer(kFile, Ok("c1", "hello"));
  ModelFiles files("org/model");
  EXPECT_EQ(files.Get("a.json"), ScratchPath("home/hub/models--org--model/snapshots/c1/a.json"));
  EXPECT_EQ(files.Find("b.json"), std::nullopt);
  EXPECT_THAT(server_.TakeRequests(), HasSubstr("Bearer secret"));
  EXPECT_EQ(ReadFile(ModelFiles("org/model").Get("a.json")), "hello");
  EXPECT_EQ(ModelFiles("org/model").Find("b.json"), std::nullopt);
  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_FAILS(ModelFiles("org/model").Get("c.json"), "HF_HUB_OFFLINE");
  EXPECT_FAILS(ModelFiles("org/other").Get("a.json"), "no such model in the hub cache");
  EXPECT_EQ(server_.TakeRequests(), "");
}

TEST_F(Hub, TakesEveryFileFromOneCommit) {
  server_.Answer(kFile, Ok("c1", "a"));
  server_.Answer("/org/model/resolve/main/b.json", Ok("c2", "newer"));
  server_.Answer("/org/model/resolve/c1/b.json", Ok("c1", "matching"));
  ModelFiles files("org/model");
  files.Get("a.json");
  EXPECT_EQ(ReadFile(files.Get("b.json")), "matching");
}

TEST_F(Hub, ABrokenDownloadIsNeverKept) {
  for (const std::string& reply :
       {std::string("200 OK\r\nContent-Length: 9\r\n\r\nhel"), std::string("200 OK\r\n\r\nhel"),
        std::string("200 OK\r\nX-Linked-Size: 5\r\nContent-Length: 3\r\n\r\nhel"),
        std::string("500 Oops\r\n\r\n"),
        "200 OK\r\nETag: \"" + Sha256::Of("hello") + "\"\r\nContent-Length: 5\r\n\r\nhallo"}) {
    server_.Answer(kFile, reply);
    EXPECT_FAILS(ModelFiles("org/model").Get("a.json"), "nothing was kept");
    EXPECT_THAT(ListFolder(ScratchPath("home/hub/models--org--model/blobs")), testing::IsEmpty());
  }
  server_.Answer(kFile, Ok("c1", "hello"));
  EXPECT_EQ(ReadFile(ModelFiles("org/model").Get("a.json")), "hello");
}

TEST_F(Hub, TheTokenDoesNotFollowARedirect) {
  Server storage;
  storage.Answer("/blob", Ok("ignored", "hello"));
  server_.Answer(kFile,
                 "302 Found\r\nX-Repo-Commit: c1\r\nLocation: " + storage.url + "/blob\r\n\r\n");
  EXPECT_THAT(ModelFiles("org/model").Get("a.json"), HasSubstr("/c1/"));
  EXPECT_THAT(storage.TakeRequests(), Not(HasSubstr("secret")));
}

TEST_F(Hub, SaysWhyANameIsUnknown) {
  EXPECT_FAILS(ModelFiles("./missing"), "there is no folder ./missing");
  EXPECT_FAILS(ModelFiles("org/model").Get("a.json"), "no model of that name");
  EXPECT_FAILS(ModelFiles("org/model").Get("../a.json"), "outside its folder");
  server_.Answer(kFile, "401 No\r\n\r\n");
  EXPECT_FAILS(ModelFiles("org/model").Get("a.json"), "HF_TOKEN");
}

}  // namespace
}  // namespace lockstep
