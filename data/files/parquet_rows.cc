#include "data/files/parquet_rows.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include "data/parquet/reader.h"
#include "data/unicode.h"

namespace lockstep {
namespace {

auto* LoadParquetReader() {
  const auto open = [](const std::string& name) {
    void* const library = dlopen(name.c_str(), RTLD_NOW);
    if (library == nullptr) Fail(ErrorKind::kUnimplemented, "cannot read Parquet: ", dlerror());
    return library;
  };
  open(kParquetLibrary);  // From here it is looked for beside the program's other libraries.
  // It stays open, since the loader tells libraries apart by their paths.
  const std::string path = absl::StrCat("/proc/self/fd/", memfd_create("parquet", MFD_CLOEXEC));
  File(path, File::Mode::kAppend).Write(kStoredParquetReader);
  return reinterpret_cast<decltype(&LockstepReadParquet)>(dlsym(open(path), "LockstepReadParquet"));
}

ClassNamesByColumn ClassNamesIn(const Json& description) {
  ClassNamesByColumn all;
  const Json& features = description["info"]["features"];
  if (features.is_null()) return all;
  for (const auto& [column, given] : features.AsObject()) {
    // A list's items are described inside it.
    const Json& feature = given.Is<Json::Array>() && !given.AsArray().empty() ? given.AsArray()[0]
                          : given.Has("feature")                              ? given["feature"]
                                                                              : given;
    if (!feature.Is<Json::Object>() || feature["_type"] != Json("ClassLabel")) continue;
    for (const Json& name : feature["names"].AsArray()) all[column].push_back(name.AsString());
  }
  return all;
}

// Also replaces bytes that are no text, such as an image's, so that only a task that reads them
// fails.
Json Readable(const Json& value, const std::vector<std::string>* names) {
  if (value.Is<Json::Array>()) {
    Json::Array items;
    for (const Json& item : value.AsArray()) items.push_back(Readable(item, names));
    return items;
  }
  if (value.Is<Json::Object>()) {
    Json::Object members;
    for (const auto& [name, member] : value.AsObject())
      members.emplace_back(RepairUtf8(name), Readable(member, nullptr));
    return members;
  }
  if (value.Is<std::string>() && FindInvalidUtf8(value.AsString()) != std::string_view::npos)
    return Json::Object{{"bytes that are not UTF-8", value.AsString().size()}};
  if (names == nullptr || !value.Is<int64_t>() || value.AsInt() >= std::ssize(*names)) return value;
  return value.AsInt() < 0 ? Json() : Json((*names)[value.AsInt()]);
}

}  // namespace

void ReadParquet(const std::string& path, const RowSink& sink, ClassNamesByColumn& class_names) {
  Require(UnpackedName(path) == path, path, ": Parquet is compressed inside; unpack this first");
  static auto* const read = WithContext(path, LoadParquetReader);
  const int64_t size = File(path).size();
  int64_t number = 0;
  int64_t unpacked = 0;
  bool is_rows_fault = false;
  const auto take_features = [&](const std::string& features) {
    if (!features.empty()) class_names = ClassNamesIn(Json::Parse(features));
  };
  const auto take_row = [&](Json::Object fields, int64_t bytes) {
    CheckExpansion(size, unpacked += bytes);
    for (auto& [name, value] : fields) {
      const auto names = class_names.find(name);
      value = Readable(value, names == class_names.end() ? nullptr : &names->second);
      name = RepairUtf8(name);
    }
    is_rows_fault = true;
    sink.row(Row(std::move(fields), ++number));
    is_rows_fault = false;
  };
  try {
    read(path, {take_features, take_row});
  } catch (const Error& error) {
    Fail(error.kind(), is_rows_fault ? Location(path, number) : path, ": ", error.what());
  }
}

}  // namespace lockstep
