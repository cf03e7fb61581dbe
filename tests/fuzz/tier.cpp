// What comes from a tier, or says how to reach one: objects, their names, S3's XML, AWS's files.
// A sound object holds a bundle, which has a target of its own.

#include "base/files.hpp"
#include "base/text.hpp"
#include "fuzz/support.hpp"
#include "tier/layout.hpp"
#include "tier/result_object.hpp"
#include "tier/stores/aws_settings.hpp"
#include "tier/stores/s3_bucket.hpp"

namespace kiln::fuzz {
namespace {

bool is_refused(const std::function<void()>& read) try {
  read();
  return false;
} catch (const std::runtime_error&) {
  return true;
}

}  // namespace

void try_input(std::string_view input) {
  using namespace tier;
  expect(is_refused([&] { open_result(std::string(input), Digest{}, Digest{}); }),
         "an object that nobody signed is refused");
  for (const std::string_view line : split(input, "\n")) {
    const ObjectName name = ObjectName::parse(line);
    if (name.kind == ObjectName::Kind::result)
      expect(line.starts_with(name.stem) && !contains(line, ".."), "a result is below its stem");
  }
  for (const char* element : {"Key", "Size", "Code"})
    expect(contains(input, xml_element(xml_element(input, "Contents"), element)), "text is found");

  const std::string file = scratch() + "/aws";
  replace_file(file, input, 0600);
  const std::vector<std::string> variables{"AWS_CONFIG_FILE=" + file,
                                           "AWS_SHARED_CREDENTIALS_FILE=" + file};
  is_refused([&] { AwsSettings::load(variables); });
}

}  // namespace kiln::fuzz
