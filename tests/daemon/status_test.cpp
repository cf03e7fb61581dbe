// The status page and the metrics.

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "daemon/status/documents.hpp"
#include "tests/daemon/farm/farm.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

std::string address(const std::string& statistics = "kiln stats") {
  return std::string(trim(must("(" + statistics + ") | sed -n 's/^status page *//p'")));
}

std::string fetch(const std::string& words) { return must("curl -sS --noproxy '*' " + words); }

/// Once they have this line.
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
  must("kiln cc -E -xc /dev/null");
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
  CHECK_THAT(text, !Contains("secret") && !Contains("preprocesses"));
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
