#include "serving/service.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"

namespace lockstep {

Service::~Service() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  work_.notify_one();
  if (thread_.joinable()) thread_.join();
}

bool Service::Generate(Request request, bool streams,
                       const std::function<bool(int32_t)>& on_token) {
  const auto order = std::make_shared<Order>();
  const std::stop_token token_to_cancel = request.options.cancel;
  order->search = generator_.Prepare(std::move(request));
  order->streams = streams;
  {
    const std::scoped_lock lock(mutex_);
    Require(std::ranges::count(orders_, false, &Order::cancelled) < most_requests_,
            ErrorKind::kResourceExhausted, "the queue is full, with ", most_requests_,
            " requests running or waiting; try again later, or raise max_requests");
    if (!thread_.joinable()) thread_ = std::thread(&Service::Serve, this);
    orders_.push_back(order);
  }
  work_.notify_one();
  const auto cancel = [&] {
    const std::scoped_lock lock(mutex_);
    order->cancelled = true;
    order->news.notify_one();
  };
  const absl::Cleanup on_leaving = cancel;
  const std::stop_callback on_request(token_to_cancel, cancel);
  for (size_t taken = 0;; ++taken) {
    std::unique_lock lock(mutex_);
    order->news.wait(
        lock, [&] { return order->cancelled || order->done || taken < order->tokens.size(); });
    if (order->cancelled) return false;
    if (taken == order->tokens.size()) {
      if (order->failure) std::rethrow_exception(order->failure);
      return true;
    }
    const int32_t token = order->tokens[taken];
    lock.unlock();
    if (!on_token(token)) return false;
  }
}

void Service::Serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    work_.wait(lock, [&] { return closing_ || !orders_.empty(); });
    if (closing_) return;
    for (const auto& order : orders_) {
      if (!std::exchange(order->added, true)) generator_.Add(order->search);
      if (order->cancelled) order->search->Stop();
    }
    lock.unlock();
    std::exception_ptr failure;
    try {
      generator_.Step();
    } catch (...) {
      failure = std::current_exception();  // No memory is left even for its lists.
    }
    lock.lock();
    for (const auto& order : orders_) {
      if (failure && order->added) order->search->Stop(failure);
    }
    Report();
  }
}

void Service::Report() {
  std::erase_if(orders_, [](const std::shared_ptr<Order>& order) {
    const Search& search = *order->search;
    if (!search.done() && (!order->streams || order->tokens.size() == search.generated().size()))
      return false;
    order->tokens.insert(order->tokens.end(),
                         search.generated().begin() + std::ssize(order->tokens),
                         search.generated().end());
    order->done = search.done();
    order->failure = search.failure();
    order->news.notify_one();
    return order->done;
  });
}

}  // namespace lockstep
