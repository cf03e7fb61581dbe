#include "toolchain/order/packer.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "toolchain/order/make.hpp"
#include "toolchain/reasons.hpp"

namespace kiln::toolchain {

using schema::Form;

void Packer::add(const std::string& here, const std::string& there, const Sighting& sighting) {
  const Status& status = sighting.status;
  if (status.kind == Kind::special) throw Unshareable(reasons::reads_special_file);
  if (sighting.dated) throw Unshareable("depends on the age of a file");
  if (sighting.read_error != 0) throw Unshareable("has an input that cannot be read");
  // Unless the compiler asks, a symlink and what it leads to are all one to it.
  if (const std::string target = sighting.link.value_or(""); !target.empty()) {
    if (add_node(there, Form::symlink, target) == nullptr) return;
    auto beyond = [&](const std::string& link) {
      return target.starts_with('/') ? target : link.substr(0, link.rfind('/') + 1) + target;
    };
    Sighting onward = sighting;
    onward.link = link_target(beyond(here));
    add(beyond(here), beyond(there), onward);
  } else if (status.is_file()) {
    add_file(here, there, status);
  } else if (status.kind == Kind::directory) {
    // A compiler may notice that it has come to one directory by two routes.
    const auto [first, is_new] =
        by_inode_.try_emplace({status.stamp.device, status.stamp.inode}, there);
    is_new || sighting.link ? add_node(there, Form::directory)
                            : add_node(there, Form::symlink, first->second);
    if (!sighting.opened) return;
    for (const std::string& name : names_in(here)) listed_.push_back(concat(there, '/', name));
  }
}

void Packer::add_file(const std::string& here, const std::string& there, const Status& status) {
  const auto [first, is_new] =
      by_inode_.try_emplace({status.stamp.device, status.stamp.inode}, there);
  if (!is_new) {
    add_node(there, Form::hard_link, first->second);
    return;
  }
  schema::NodeT* node = add_node(there, status.kind == Kind::file ? Form::file : Form::executable);
  if (node == nullptr) return;
  const std::string bytes = status.stamp.size <= room_ ? read_file(here) : "";
  if (std::max<uint64_t>(status.stamp.size, bytes.size()) > room_) {
    throw Unshareable("has inputs that are too large");
  }
  room_ -= node->size = bytes.size();
  write_all(pack_.get(), bytes);

  std::vector<uint32_t>& ages = ages_[Digest::of(bytes)];
  node->age = std::ranges::find(ages, status.stamp.modified_second()) - ages.begin();
  if (node->age == ages.size()) ages.push_back(status.stamp.modified_second());
}

schema::NodeT* Packer::add_node(const std::string& path, Form form, const std::string& target) {
  if (!claimed_.insert(tidy_path(path)).second) return nullptr;
  auto& node = nodes_.emplace_back(std::make_unique<schema::NodeT>());
  node->path = tidy_path(path);
  node->form = form;
  node->target = target;
  return node.get();
}

Fd Packer::finish(schema::OrderT& order) && {
  for (const std::string& path : listed_) add_node(path, Form::directory);
  order.nodes = std::move(nodes_);
  seal(pack_);
  return std::move(pack_);
}

}  // namespace kiln::toolchain
