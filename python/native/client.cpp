// The extension module kiln._client, which binds libkiln.

#include <nanobind/stl/map.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include <kiln/client.hpp>
#include <kiln/cuda.hpp>

#include "python/native/dlpack.hpp"
#include "python/native/gpu.hpp"

namespace kiln::python {
namespace {

/// Raises Kiln's C++ exceptions as the package's own, for kiln._engine too.
void translate_error(const std::exception_ptr& thrown, void* errors) {
  const auto raise = [&](const char* name, const Error& error) {
    const nb::object python_class = nb::handle(static_cast<PyObject*>(errors)).attr(name);
    PyErr_SetObject(python_class.ptr(), nb::cast(std::string(error.what())).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const GpuFault& fault) {
    raise("GpuFault", fault);
  } catch (const Error& error) {
    raise("Error", error);
  }
}

void bind_request(nb::module_& module) {
  nb::enum_<Language>(module, "Language")
      .value("automatic", Language::automatic)
      .value("c", Language::c)
      .value("cpp", Language::cpp)
      .value("cuda", Language::cuda);
  nb::enum_<Format>(module, "Format")
      .value("automatic", Format::automatic)
      .value("module", Format::module)
      .value("cubin", Format::cubin)
      .value("ptx", Format::ptx)
      .value("fatbin", Format::fatbin);
  nb::class_<Request>(module, "Request")
      .def(nb::init<>())
      .def_rw("signature", &Request::signature)
      .def_rw("source", &Request::source)
      .def_rw("file", &Request::file)
      .def_rw("flags", &Request::flags)
      .def_rw("language", &Request::language)
      .def_rw("compiler", &Request::compiler)
      .def_rw("arch", &Request::arch)
      .def_rw("format", &Request::format)
      .def_rw("names", &Request::names);
}

void bind_result(nb::module_& module) {
  nb::class_<Module>(module, "Module").def("symbol", [](const Module& it, const std::string& name) {
    return as_integer(it.symbol(name));
  });
  nb::enum_<Origin>(module, "Origin")
      .value("compiled", Origin::compiled)
      .value("hit", Origin::hit)
      .value("joined", Origin::joined)
      .value("uncached", Origin::uncached);
  nb::class_<Result>(module, "Result")
      .def("ok", &Result::ok)
      .def("error", &Result::error)
      .def("log", &Result::log)
      .def("origin", &Result::origin)
      .def("reason", &Result::reason)
      .def("size", [](const Result& it) { return it.bytes().size(); })
      .def("output",
           [](const Result& it) { return nb::bytes(it.bytes().data(), it.bytes().size()); })
      .def("save", &Result::save, WithoutGil())
      .def("load", &Result::load, WithoutGil())
      .def("lowered_name", &Result::lowered_name);
}

using BytesByName = nb::typed<nb::dict, nb::str, nb::bytes>;

NamedBytes from_python(const BytesByName& named) {
  NamedBytes converted;
  for (const auto [name, value] : named) {
    const auto bytes = nb::cast<nb::bytes>(value);
    converted.emplace(nb::cast<std::string>(name), std::string(bytes.c_str(), bytes.size()));
  }
  return converted;
}

/// Python keeps an object for as long as a traceback does, so `close` ends the lookup.
struct ClosableLookup {
  std::optional<Lookup> lookup;
};

void bind_lookup(nb::module_& module) {
  nb::class_<Action>(module, "Action")
      .def("__init__", [](Action* action, const std::string& kind, const BytesByName& key,
                          const std::string& label, int64_t patience) {
        new (action) Action{kind, from_python(key), label, std::chrono::milliseconds(patience)};
      });
  using Handle = ClosableLookup;
  nb::class_<Handle>(module, "Lookup")
      .def("found", [](const Handle& it) { return it.lookup.value().found(); })
      .def("outputs",
           [](const Handle& it) {
             BytesByName outputs;
             for (const auto& [name, bytes] : it.lookup.value().outputs())
               outputs[nb::cast(name)] = nb::bytes(bytes.data(), bytes.size());
             return outputs;
           })
      .def("depends_on",
           [](Handle& it, const std::string& path) { it.lookup.value().depends_on(path); })
      .def("dont_cache",
           [](Handle& it, const std::string& reason) { it.lookup.value().dont_cache(reason); })
      .def("publish",
           [](Handle& it, const BytesByName& outputs) {
             const NamedBytes converted = from_python(outputs);
             const GilRelease released;
             it.lookup.value().publish(converted);
           })
      .def("close", [](Handle& it) { it.lookup.reset(); });
}

void bind_client(nb::module_& module) {
  nb::class_<std::stop_source>(module, "StopSource")
      .def(nb::init<>())
      .def("request_stop", [](const std::stop_source& it) { std::stop_source(it).request_stop(); });
  nb::class_<Pending>(module, "Pending")
      .def("ready", &Pending::ready)
      .def("get", &Pending::get);  // The GIL keeps it to one thread, so call it only when ready.
  nb::class_<Client>(module, "Client")
      .def("__init__",
           [](Client* client, const std::map<std::string, std::string>& named) {
             std::vector<Setting> settings;
             for (const auto& [name, value] : named) settings.push_back({name, value});
             new (client) Client(settings);
           })
      .def(
          "compile_all",
          [](const Client& it, const std::vector<Request>& all) { return it.compile_all(all); },
          WithoutGil())
      .def("compile_async", &Client::compile_async, WithoutGil())
      .def(
          "look_up",
          [](const Client& it, const Action& action) { return ClosableLookup{it.look_up(action)}; },
          WithoutGil())
      .def("stopped_by", [](const Client& it, const std::stop_source& source) {
        return it.with_stop_token(source.get_token());
      });
}

}  // namespace

NB_MODULE(_client, module) {
  nb::set_leak_warnings(false);  // A daemon thread's objects outlive the interpreter.
  nb::register_exception_translator(translate_error,
                                    nb::module_::import_("kiln._errors").release().ptr());
  module.def("version", [] { return KILN_VERSION; });
  bind_request(module);
  bind_result(module);
  bind_lookup(module);
  bind_client(module);
  bind_gpu(module);
  bind_dlpack(module);
}

}  // namespace kiln::python
