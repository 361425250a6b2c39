#include "io/json.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/strip.h"
#include "core/text.h"
#include "io/file.h"
#include "nlohmann/json.hpp"

namespace lockstep {

// Receives nlohmann's parse events.
class JsonBuilder {
 public:
  bool null() { return Add({}); }
  bool boolean(bool value) { return Add(value); }
  bool number_integer(int64_t value) { return Add(value); }
  bool number_unsigned(uint64_t value) {
    return value <= INT64_MAX ? Add(value) : Add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*digits*/) { return Add(value); }
  bool string(std::string& value) { return Add(std::move(value)); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return Open(Json::Object()); }
  bool start_array(size_t /*size*/) { return Open(Json::Array()); }
  bool end_object() { return Close(); }
  bool end_array() { return Close(); }

  bool key(std::string& name) {
    std::get<Json::Object>(open_.back().value_).emplace_back(std::move(name), Json());
    return true;
  }

  static bool parse_error(size_t /*position*/, const std::string& /*token*/,
                          const nlohmann::json::exception& error) {
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    absl::ConsumePrefix(&message, "parse error ");
    Fail("not valid JSON ", message.substr(0, message.find("; last read")));
  }

  Json result;

 private:
  bool Add(Json value) {
    if (open_.empty()) {
      result = std::move(value);
    } else if (auto* members = std::get_if<Json::Object>(&open_.back().value_)) {
      members->back().second = std::move(value);
    } else {
      open_.back().Append(std::move(value));
    }
    return true;
  }

  bool Open(Json container) {
    Require(open_.size() < Json::kMaxDepth, "the JSON nests deeper than ", Json::kMaxDepth,
            " levels");
    open_.push_back(std::move(container));
    return true;
  }

  bool Close() {
    Json done = std::move(open_.back());
    open_.pop_back();
    return Add(std::move(done));
  }

  std::vector<Json> open_;
};

namespace {

std::string Quote(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string Digits(double value) {
  if (!std::isfinite(value)) return "null";
  const std::string digits = ShortestDigits(value);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

}  // namespace

Json Json::Parse(std::string_view text) {
  // The parser would take a NUL for the end, and drop what follows.
  Require(text.find('\0') == std::string_view::npos, "not valid JSON: it holds a NUL byte");
  JsonBuilder builder;
  nlohmann::json::sax_parse(text, &builder);
  return std::move(builder.result);
}

Json Json::ParseFile(const std::string& path) {
  const std::string text = ReadFile(path);
  return WithContext(path, [&] { return Parse(text); });
}

void Json::Print(int depth, std::string& out) const {
  const auto print_items = [&](const auto& items, const char* brackets, const auto& print) {
    out += brackets[0];
    for (const auto& item : items) {
      if (&item != items.data()) out += depth < 0 ? ", " : ",";
      if (depth >= 0) out += "\n" + std::string(2 * depth + 2, ' ');
      print(item, depth < 0 ? depth : depth + 1);
    }
    if (depth >= 0 && !items.empty()) out += "\n" + std::string(size_t{2} * depth, ' ');
    out += brackets[1];
  };
  if (Is<Array>()) {
    print_items(AsArray(), "[]", [&](const Json& item, int inner) { item.Print(inner, out); });
  } else if (Is<Object>()) {
    print_items(AsObject(), "{}", [&](const auto& member, int inner) {
      out += Quote(member.first) + ": ";
      member.second.Print(inner, out);
    });
  } else if (Is<std::string>()) {
    out += Quote(AsString());
  } else if (is_number()) {
    out += Is<double>() ? Digits(AsDouble()) : absl::StrCat(AsInt());
  } else {
    out += is_null() ? "null" : (AsBool() ? "true" : "false");
  }
}

std::string Json::ToString() const {
  std::string out;
  Print(-1, out);
  return out;
}

std::string Json::ToPrettyString() const {
  std::string out;
  Print(0, out);
  return out + "\n";
}

void Json::FailExpecting(std::string_view expected) const {
  Fail("expected ", expected, ", not ", Shortened(ToString()));
}

int64_t Json::AsInt() const {
  if (const double* number = std::get_if<double>(&value_)) {
    if (*number == std::trunc(*number) && std::abs(*number) < 0x1p63)
      return static_cast<int64_t>(*number);
  }
  return As<int64_t>("a whole number");
}

double Json::AsDouble() const {
  return Is<int64_t>() ? static_cast<double>(AsInt()) : As<double>("a number");
}

const Json& Json::operator[](std::string_view key) const {
  static const Json* const null = new Json;
  if (is_null()) return *null;
  for (const auto& [name, value] : std::views::reverse(AsObject())) {
    if (name == key) return value;
  }
  return *null;
}

bool Json::Has(std::string_view key) const {
  return !is_null() &&
         std::ranges::any_of(AsObject(), [&](const auto& member) { return member.first == key; });
}

void Json::Set(std::string_view key, Json value) {
  if (is_null()) value_ = Object();
  if (!Has(key)) std::get<Object>(value_).emplace_back(key, Json());
  const_cast<Json&>((*this)[key]) = std::move(value);
}

void Json::Append(Json value) {
  if (is_null()) value_ = Array();
  const_cast<Array&>(AsArray()).push_back(std::move(value));
}

void Json::Erase(std::string_view key) {
  if (!Has(key)) return;
  std::erase_if(std::get<Object>(value_), [&](const auto& member) { return member.first == key; });
}

bool Json::operator==(const Json& other) const {
  return is_number() && other.is_number() && value_.index() != other.value_.index()
             ? AsDouble() == other.AsDouble()
             : value_ == other.value_;
}

}  // namespace lockstep
