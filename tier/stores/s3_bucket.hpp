// Sends signed requests to one S3 bucket, through libcurl.
#pragma once

#include <map>
#include <mutex>

#include "tier/stores/aws_settings.hpp"
#include "tier/stores/object_store.hpp"

namespace kiln::tier {

struct S3Request {
  std::string method;
  std::string key{};  ///< Empty for a request about the bucket.
  std::map<std::string, std::string> query{};
  std::vector<std::string> headers{};
  std::string_view body{};
  uint64_t max_response_bytes = 16 << 20;
};

struct S3Response {
  long status = 0;
  std::string body{};
  bool is_cut_short = false;  ///< It was larger than the request allowed.
  std::string bucket_region{};
};

/// The text of the first element of this name. S3's documents have no attributes below their root.
std::string_view xml_element(std::string_view document, std::string_view name);
/// As a signature needs it: all but letters, digits, "-._~" and `kept` are percent-encoded.
std::string url_encode(std::string_view text, std::string_view kept = "");

/// Thread-safe. It keeps some connections open between requests.
class S3Bucket {
 public:
  S3Bucket(std::string name, std::vector<std::string> variables);

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Throws, with the server's explanation, unless the status is a success or is `expected`.
  S3Response send(const S3Request& request, Progress& progress,
                  std::initializer_list<long> expected = {});

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  AwsSettings settings();
  Handle take_handle();
  [[nodiscard]] std::string url_of(const S3Request& request, const AwsSettings& aws) const;
  [[noreturn]] void report(const S3Response& response, const AwsSettings& aws);

  const std::string name_;
  const std::vector<std::string> variables_;
  std::mutex mutex_;
  AwsSettings settings_;
  Clock::time_point next_load_;  ///< Credentials in a file may be renewed.
  std::string region_;           ///< The bucket's, if the server has said that it is another.
  std::vector<Handle> idle_;
};

}  // namespace kiln::tier
