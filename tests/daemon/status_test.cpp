// The status page and the metrics.

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "daemon/stats/documents.hpp"
#include "tests/farm/farm.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

std::string address(const std::string& statistics = "kiln stats") {
  return std::string(trim(must("(" + statistics + ") | sed -n 's/^status page *//p'")));
}

std::string fetch(const std::string& words) { return must("curl -sS --noproxy '*' " + words); }

/// Waits until the metrics have this line, and gives them.
std::string metrics_with(const std::string& site, const std::string& line) {
  std::string text;
  wait_until(line, [&] { return contains(text = fetch(site + "metrics"), '\n' + line + '\n'); });
  return text;
}

/// Two compiles, four hits and one uncached run, under names that must not be shown.
void work() {
  const Client client;
  for (int i = 0; i < 6; ++i)
    REQUIRE(
        client.compile({.signature = "<script>secret</script>", .source = kernel(concat(i % 2))})
            .ok());
  must("kiln cc -time -E -xc /dev/null");
}

TEST_CASE("the metrics are the counters, and pass promtool") {
  if (skip_without("promtool") || skip_without("curl")) return;
  const Lab lab({{"http", "0"}, {"jobs", "3"}});
  const std::string site = address();
  CHECK_THAT(site, Catch::StartsWith("http://127.0.0.1:"));
  work();
  const std::string text = metrics_with(site, R"(kiln_requests_total{outcome="uncached"} 1)");
  const int64_t saved = lab.stat("saved_ms");
  for (const std::string& line :
       {concat(R"(kiln_requests_total{outcome="hit"} 4)"),
        concat(R"(kiln_requests_total{outcome="compiled"} 2)"), concat("kiln_slots 3"),
        concat("kiln_store_bytes ", lab.stat("bytes")),
        "kiln_saved_seconds_total " + std::to_string(static_cast<double>(saved) / 1000)
                                          .substr(0, concat(saved / 1000).size() + 4)}) {
    CHECK_THAT(text, Contains(line + '\n'));
  }
  CHECK_THAT(text, !Contains("secret") && !Contains("own run"));
  write("metrics", text);
  CHECK(run("promtool check metrics < metrics") == Ran{0, "", ""});
}

TEST_CASE("Chromium draws the page, with every plot and nothing to fetch") {
  if (skip_without("chromium") || skip_without("curl")) return;
  const Lab lab({{"http", "0"}});
  const std::string site = address();
  work();
  metrics_with(site, R"(kiln_requests_total{outcome="uncached"} 1)");
  const Ran shown =
      run("HOME=$PWD chromium --headless --no-sandbox --disable-gpu --no-proxy-server "
          "--disable-background-networking "
          "--host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --user-data-dir=profile "
          "--enable-logging=stderr --dump-dom " +
          site);
  REQUIRE(shown.status == 0);
  CHECK_THAT(shown.err, !Contains("CONSOLE"));  // A bad path, or something blocked, is told there.
  CHECK_THAT(shown.out, Contains("<dt>Hit rate</dt><dd>57%<small>of 7 requests</small>"));
  for (const char* title : {"Hit rate", "Time saved", "Queue", "Store use", "Workers"}) {
    const size_t at = shown.out.find(concat("<h2>", title, "</h2>"));
    REQUIRE(at != std::string::npos);
    CHECK_THAT(shown.out.substr(at, shown.out.find("</svg></section>", at) - at),
               Contains(" d=\"M"));
  }
  CHECK_THAT(shown.out,
             !Contains("secret") && !Contains("<script") && !Contains("//") && !Contains("src="));
}

TEST_CASE("the listener only reads, outlasts bad visitors, and is off unless it is set") {
  if (skip_without("curl")) return;
  const Lab lab;
  CHECK(address().empty());
  lab.stop_daemon();
  write("k.toml", "http = 0");
  const std::string site = address("kiln stats --config k.toml");
  const std::string port = site.substr(17, site.size() - 18);
  auto status_of = [](const std::string& words) {
    return fetch("-o /dev/null -w '%{http_code}' " + words);
  };
  CHECK(status_of(site + "metrics?x=1") == "200");
  CHECK(status_of("--head " + site) == "200");
  CHECK(status_of("-d x " + site) == "405");
  CHECK(status_of("--path-as-is " + site + "../store/index") == "404");
  CHECK_THAT(fetch(site + "%3Cscript%3E"), !Contains("script"));
  write("visit", "#!/bin/bash\nfor i in $(seq 200); do exec {fd}<>/dev/tcp/127.0.0.1/" + port +
                     "; done\n"
                     "printf 'junk\\0\\r\\n\\r\\n' >&$fd; head -n 1 <&$fd; curl -sS --noproxy '*' "
                     "--max-time 5 " +
                     site + " | tail -n 1\n");
  CHECK(must("./visit") == "HTTP/1.1 400 Bad Request\r\n</html>\n");

  // A port that is taken costs another daemon only its page.
  write("k.cpp", kernel("1"));
  const std::string other = " --dir other --http " + port;
  must("kiln compile k.cpp -o k.so" + other);
  CHECK_THAT(must("kiln stats" + other + "; kiln stop" + other),
             Contains("compiles      1") && Contains("off: cannot listen at 127.0.0.1:" + port));
  write("k.toml", "http = 'off'");
  kill(lab.daemon(), SIGHUP);
  wait_until("it is off", [] { return address().empty(); });
  CHECK(run("curl -s --noproxy '*' " + site).status == 7);
}

/// Writes ./ask PORT TARGET HEADER..., which prints the status of a request to 127.0.0.1.
void write_ask() {
  write("ask", R"(#!/bin/bash
exec 3<>"/dev/tcp/127.0.0.1/$1"
printf '%s\r\n' "GET $2" "${@:3}" '' >&3
head -n 1 <&3 | cut -d ' ' -f 2
)");
}

TEST_CASE("on loopback the listener answers only to its address and localhost") {
  const Lab lab({{"http", "0"}});
  const std::string site = address();
  const std::string port = site.substr(17, site.size() - 18);
  write_ask();
  auto status_of = [&](const std::string& target, const std::string& headers) {
    return std::stoi(must(concat("./ask ", port, " '", target, "' ", headers)));
  };
  for (const char* path : {"/ HTTP/1.1", "/metrics HTTP/1.1", "/metrics HTTP/1.0"}) {
    for (const std::string host : {"127.0.0.1", "localhost", "LocalHost.", "[::1]"}) {
      for (const std::string& suffix : {concat(""), concat(':', port), concat(":8000")}) {
        CAPTURE(path, host, suffix);
        CHECK(status_of(path, concat("'Host: ", host, suffix, '\'')) == 200);
      }
    }
    for (const std::string& host :
         {concat("other.example"), concat("other.example:", port), concat("localhost.example"),
          concat("127.0.0.1.example"), concat("localhost:1@other.example"), concat("192.0.2.1"),
          concat("[localhost]"), concat("")}) {
      CAPTURE(path, host);
      CHECK(status_of(path, concat("'Host: ", host, '\'')) == 421);
    }
  }
  CHECK(status_of(site + "metrics HTTP/1.1", "Host:localhost") == 200);
  CHECK(status_of("HTTP://localhost HTTP/1.1", "Host:localhost") == 200);
  CHECK(status_of("http://other.example/metrics HTTP/1.1", "Host:localhost") == 421);
  CHECK(status_of("http://other.example/metrics HTTP/1.0", "") == 421);
  CHECK(status_of(site + "metrics HTTP/1.1", "Host:other.example") == 421);
  CHECK(status_of("/metrics HTTP/1.1", "Host:localhost Host:other.example") == 400);
  CHECK(status_of("/metrics HTTP/1.1", "") == 400);
  CHECK(status_of("/metrics HTTP/1.0", "") == 200);
}

TEST_CASE("on every address the listener answers to the machine's own names, and no others") {
  constexpr const char* isolated = "unshare --map-root-user --net --uts --mount ";
  if (run(concat(isolated, "true")).status != 0) return skip("this user cannot make a namespace");
  const Lab lab({{"http", "0.0.0.0:9464"}});
  write_ask();
  write("hosts",
        "127.0.1.1 node7.lab.example node7\n192.0.2.7 fast7.lab.example metrics\n"
        "192.0.2.8 node8.lab.example\n");
  write("nsswitch.conf", "hosts: files\n");
  write("set_up.py", R"(import fcntl, socket, struct
socket.sethostname("Node7")
set_flags, set_address, up = 0x8914, 0x8916, 1
with socket.socket() as control:
    fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))
    address = socket.AF_INET, socket.inet_aton("192.0.2.7")
    fcntl.ioctl(control, set_address, struct.pack("16sH2x4s16x", b"lo:1", *address))
)");
  write("visit", R"(#!/bin/sh -e
python3 set_up.py
for file in hosts nsswitch.conf; do mount --bind $file /etc/$file; done
trap 'kiln stop >&2' EXIT
kiln stats >&2
for host; do echo "$host" $(./ask 9464 '/metrics HTTP/1.1' "Host: $host:9464"); done
)");
  std::string hosts, expected;
  for (const char* own : {"localhost", "127.0.0.1", "0.0.0.0", "192.0.2.7", "node7",
                          "node7.lab.example", "fast7.lab.example", "fast7", "metrics"}) {
    hosts += concat(' ', own);
    expected += concat(own, " 200\n");
  }
  for (const char* other : {"node7.other.example", "node8.lab.example", "192.0.2.8", "example"}) {
    hosts += concat(' ', other);
    expected += concat(other, " 421\n");
  }
  CHECK(must(concat(isolated, "./visit", hosts)) == expected);
}

TEST_CASE("the metrics and doctor count the farm's workers") {
  if (Farm::skip_if_impossible() || skip_without("promtool")) return;
  const Lab lab({{"http", "0"}});
  Farm farm(lab);
  CHECK_THAT(run(farm.on("a", "kiln doctor")).out, Contains("no worker does"));
  farm.start_worker("w1");
  CHECK_THAT(run(farm.on("a", "kiln doctor")).out, Contains("1 worker, with 0 of"));
  const std::string site = address(farm.on("a", "kiln stats"));
  write("metrics", metrics_with(site, "kiln_farm_workers 1"));
  CHECK(run("promtool check metrics < metrics") == Ran{0, "", ""});
  CHECK_THAT(fetch(site), Contains("<dt>Farm workers</dt><dd>1<"));
}

TEST_CASE("the history stays small for days, and loses no peak and no count") {
  daemon::History history;
  constexpr uint64_t seconds = 200'000;
  for (uint64_t at = 0; at <= seconds; ++at) {
    history.add(1000 * at, {{"hits", at}, {"queued", at == 123'456 ? 7 : 0}});
    if (at == 1000) CHECK(history.samples().front().served == 0);
  }
  const auto& samples = history.samples();
  CHECK(samples.size() <= daemon::History::max_samples);
  CHECK(samples.back().served == seconds);
  CHECK(samples.back().time - samples.front().time >= 86'400'000);
  CHECK(std::ranges::count(samples, 7, &daemon::Sample::queued) == 1);
}

}  // namespace
}  // namespace kiln::test
