#include "tier/stores/s3_bucket.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"

namespace kiln::tier {
namespace {

using namespace std::chrono_literals;

/// How long a connection may be silent. Nobody waits that long, but then a thread is free again.
constexpr long silence_seconds = 30;

/// One request under way, as libcurl's callbacks see it.
struct Transfer {
  static size_t take_body(const char* data, size_t /*unit*/, size_t size, Transfer* self) {
    S3Response& response = self->response;
    response.is_cut_short = size > self->max_bytes - response.body.size();
    if (response.is_cut_short) return 0;
    response.body.append(data, size);
    return size;
  }

  static size_t take_header(const char* data, size_t /*unit*/, size_t size, Transfer* self) {
    constexpr std::string_view name = "x-amz-bucket-region:";
    if (const std::string line = lowercase({data, size}); line.starts_with(name))
      self->response.bucket_region = trim(std::string_view(line).substr(name.size()));
    return size;
  }

  static int note_progress(Transfer* self, curl_off_t /*to_receive*/, curl_off_t received,
                           curl_off_t /*to_send*/, curl_off_t sent) {
    if (received + sent > self->moved)
      self->progress.add(received + sent - std::exchange(self->moved, received + sent));
    return 0;
  }

  Progress& progress;
  uint64_t max_bytes;
  S3Response response{};
  curl_off_t moved = 0;
};

using Headers = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

Headers headers_of(const S3Request& request, const AwsSettings& aws) {
  std::vector<std::string> lines = request.headers;
  lines.push_back("x-amz-content-sha256: " + Digest::of(request.body).hex());
  if (!aws.session_token.empty()) lines.push_back("x-amz-security-token: " + aws.session_token);
  if (request.method == "PUT") lines.emplace_back("Content-Type: application/octet-stream");
  Headers headers(nullptr, curl_slist_free_all);
  for (const std::string& line : lines)
    headers.reset(curl_slist_append(headers.release(), line.c_str()));
  return headers;
}

void set_connection_options(CURL* curl, const AwsSettings& aws) {
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "kiln/" KILN_VERSION);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, silence_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, silence_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_PROXY, aws.proxy.c_str());
  curl_easy_setopt(curl, CURLOPT_NOPROXY, aws.hosts_without_proxy.c_str());
  if (!aws.certificates.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, aws.certificates.c_str());
  if (aws.access_key.empty()) return;
  curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, concat("aws:amz:", aws.region, ":s3").c_str());
  curl_easy_setopt(curl, CURLOPT_USERNAME, aws.access_key.c_str());
  curl_easy_setopt(curl, CURLOPT_PASSWORD, aws.secret_key.c_str());
}

}  // namespace

std::string_view xml_element(std::string_view document, std::string_view name) {
  const std::string opening = concat('<', name, '>');
  const size_t start = document.find(opening);
  if (start == std::string_view::npos) return {};
  document.remove_prefix(start + opening.size());
  return document.substr(0, document.find(concat("</", name, '>')));
}

std::string url_encode(std::string_view text, std::string_view kept) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string encoded;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_plain = std::isalnum(byte) != 0 || contains(concat("-._~", kept), {&letter, 1});
    encoded += is_plain ? concat(letter) : concat('%', digits[byte / 16], digits[byte % 16]);
  }
  return encoded;
}

S3Bucket::S3Bucket(std::string name, std::vector<std::string> variables)
    : name_(std::move(name)), variables_(std::move(variables)) {}

S3Response S3Bucket::send(const S3Request& request, Progress& progress,
                          std::initializer_list<long> expected) {
  const AwsSettings aws = settings();
  Handle handle = take_handle();
  CURL* curl = handle.get();
  const Headers headers = headers_of(request, aws);
  // An error's document is wanted however small the object.
  Transfer transfer{progress, std::max<uint64_t>(request.max_response_bytes, 64 << 10)};
  std::array<char, CURL_ERROR_SIZE> error{};
  set_connection_options(curl, aws);
  curl_easy_setopt(curl, CURLOPT_URL, url_of(request, aws).c_str());
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  if (request.method == "PUT") {
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.begin());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, curl_off_t{std::ssize(request.body)});
  }
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, error.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::take_body);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &Transfer::take_header);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &Transfer::note_progress);
  for (const CURLoption option : {CURLOPT_WRITEDATA, CURLOPT_HEADERDATA, CURLOPT_XFERINFODATA})
    curl_easy_setopt(curl, option, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);

  const CURLcode code = curl_easy_perform(curl);
  S3Response& response = transfer.response;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  curl_easy_reset(curl);
  if (code != CURLE_OK && !response.is_cut_short)
    fail("cannot reach S3: ", error.front() != '\0' ? error.data() : curl_easy_strerror(code));
  const bool is_expected =
      response.status / 100 == 2 || (std::ranges::count(expected, response.status) != 0 &&
                                     xml_element(response.body, "Code") != "NoSuchBucket");
  if (!is_expected) report(response, aws);
  // A stall can leave hundreds of handles, and each has three descriptors.
  constexpr size_t max_idle = 16;
  const std::lock_guard lock(mutex_);
  if (idle_.size() < max_idle) idle_.push_back(std::move(handle));
  return std::move(response);
}

void S3Bucket::report(const S3Response& response, const AwsSettings& aws) {
  const std::lock_guard lock(mutex_);
  next_load_ = {};
  if (aws.endpoint.empty() && !response.bucket_region.empty() &&
      url_encode(response.bucket_region, "") == response.bucket_region)
    region_ = response.bucket_region;
  const std::string_view code = xml_element(response.body, "Code").substr(0, 100);
  const std::string_view message = xml_element(response.body, "Message").substr(0, 300);
  const bool lacks_keys = aws.access_key.empty() && response.status == 403;
  fail("S3 answered ", response.status, code.empty() ? "" : " ", code, " for the bucket ", name_,
       message.empty() ? "" : ": ", message,
       lacks_keys ? " (there is no access key in AWS_ACCESS_KEY_ID or in ~/.aws)" : "");
}

AwsSettings S3Bucket::settings() {
  const std::lock_guard lock(mutex_);
  if (Clock::now() >= next_load_) {
    settings_ = AwsSettings::load(variables_);
    next_load_ = Clock::now() + 1min;
  }
  if (!region_.empty()) settings_.region = region_;
  return settings_;
}

S3Bucket::Handle S3Bucket::take_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) idle_.emplace_back(curl_easy_init(), curl_easy_cleanup);
  Handle handle = std::move(idle_.back());
  idle_.pop_back();
  if (started != CURLE_OK || !handle) fail("cannot start libcurl");
  return handle;
}

std::string S3Bucket::url_of(const S3Request& request, const AwsSettings& aws) const {
  const std::string domain =
      concat("s3.", aws.region, ".amazonaws.com", aws.region.starts_with("cn-") ? ".cn" : "");
  // AWS's certificate does not cover the host of a bucket whose name has a dot.
  std::string url = !aws.endpoint.empty()  ? concat(aws.endpoint, '/', name_)
                    : contains(name_, ".") ? concat("https://", domain, '/', name_)
                                           : concat("https://", name_, '.', domain);
  url += '/' + url_encode(request.key, "/");
  // The signature covers the query in this sorted and encoded form.
  for (char separator = '?'; const auto& [name, value] : request.query)
    url += concat(std::exchange(separator, '&'), name, '=', url_encode(value));
  return url;
}

}  // namespace kiln::tier
