#include "daemon/status/listener.hpp"

#include <fcntl.h>

#include <list>
#include <thread>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "base/error.hpp"
#include "base/process.hpp"

namespace kiln::daemon {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using namespace std::chrono_literals;
using asio::ip::tcp;
using boost::system::error_code;
using Response = http::response<http::string_body>;

constexpr size_t max_visits = 64;

Response respond(const Listener::Site& site, const http::request<http::empty_body>& request) {
  const std::string_view target(request.target().data(), request.target().size());
  const bool only_reads =
      request.method() == http::verb::get || request.method() == http::verb::head;
  auto document = only_reads ? site(target.substr(0, target.find('?'))) : std::nullopt;
  Response response(document     ? http::status::ok
                    : only_reads ? http::status::not_found
                                 : http::status::method_not_allowed,
                    11);
  if (!document) document = {"text/plain", "There is only GET / and GET /metrics.\n"};
  response.set(http::field::allow, "GET, HEAD");
  response.set(http::field::content_type, document->type);
  response.set(http::field::cache_control, "no-store");
  response.set("Content-Security-Policy",
               "default-src 'none'; style-src 'unsafe-inline'; img-src data:");
  response.set("X-Content-Type-Options", "nosniff");
  response.keep_alive(false);
  response.content_length(document->body.size());
  if (request.method() != http::verb::head) response.body() = std::move(document->body);
  return response;
}

/// One request and its answer. It lives while it waits for either.
class Visit : public std::enable_shared_from_this<Visit> {
 public:
  explicit Visit(tcp::socket socket)
      : socket_(std::move(socket)), timer_(socket_.get_executor(), 10s) {
    fcntl(socket_.native_handle(), F_SETFD, FD_CLOEXEC);
  }

  void begin(const Listener::Site& site) {
    timer_.async_wait([visit = weak_from_this()](error_code) { end(visit); });
    http::async_read_header(socket_, buffer_, parser_,
                            [this, self = shared_from_this(), &site](error_code error, size_t) {
                              response_ = error ? Response(http::status::bad_request, 11)
                                                : respond(site, parser_.get());
                              http::async_write(socket_, response_, [self](error_code, size_t) {});
                            });
  }

  static void end(const std::weak_ptr<Visit>& visit) {
    error_code ignored;
    if (const auto live = visit.lock()) std::ignore = live->socket_.close(ignored);
  }

 private:
  tcp::socket socket_;
  asio::steady_timer timer_;
  boost::beast::flat_buffer buffer_{16 << 10};
  http::request_parser<http::empty_body> parser_;
  Response response_;
};

}  // namespace

class Listener::State {
 public:
  State(Endpoint& endpoint, Site site)
      : site_(std::move(site)),
        acceptor_(context_, {asio::ip::make_address(endpoint.address), endpoint.port}) {
    fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    endpoint.port = acceptor_.local_endpoint().port();
    accept();
    const BlockedSignals inherited;
    thread_ = std::jthread([this] { context_.run(); });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { context_.stop(); }

 private:
  void accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (error) {  // Out of descriptors, most likely.
        pause_.expires_after(100ms);
        return pause_.async_wait([this](error_code) { accept(); });
      }
      // The oldest gives way, so that idle connections cannot keep others out.
      std::erase_if(visits_, [](const auto& visit) { return visit.expired(); });
      if (visits_.size() >= max_visits) {
        Visit::end(visits_.front());
        visits_.pop_front();
      }
      const auto visit = std::make_shared<Visit>(std::move(socket));
      visits_.push_back(visit);
      visit->begin(site_);
      accept();
    });
  }

  Site site_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_;
  asio::steady_timer pause_{context_};
  std::list<std::weak_ptr<Visit>> visits_;
  std::jthread thread_;
};

Listener::Listener(const Endpoint& endpoint, Site site) try
    : endpoint_(endpoint), state_(std::make_unique<State>(endpoint_, std::move(site))) {
} catch (const boost::system::system_error& error) {
  fail("cannot listen at ", endpoint.text(), ": ", error.code().message());
}

Listener::~Listener() = default;

}  // namespace kiln::daemon
