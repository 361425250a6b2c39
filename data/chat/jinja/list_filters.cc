// The filters that go through the items of a list, a dict or a string.
#include <algorithm>

#include "absl/strings/numbers.h"
#include "data/chat/jinja/builtins.h"
#include "data/chat/jinja/operators.h"
#include "data/chat/jinja/print.h"
#include "data/chat/jinja/strings.h"

namespace lockstep::jinja {
namespace {

TemplateValue::Items ItemsOf(const TemplateValue& input) {
  const TemplateValue all = input.Iterated();
  Spend(2 * all.items().size());
  return all.items();
}

// Follows a path such as "function.name". None leads to the item itself.
TemplateValue Follow(TemplateValue item, const TemplateValue& path) {
  if (path.is(Kind::kNone)) return item;
  if (!path.is(Kind::kString)) return Item(item, path);
  for (const std::string& part : Split(path.text(), ".")) {
    uint32_t index = 0;
    item = Item(item, absl::SimpleAtoi(part, &index) ? TemplateValue(index) : TemplateValue(part));
  }
  return item;
}

// Each item, after what it is compared by.
TemplateValue::Members Keyed(const TemplateValue& input, const TemplateValue& case_sensitive,
                             const TemplateValue& path) {
  Require(!path.is(Kind::kString) || Search(path.text(), ",") == std::string_view::npos,
          "sorting by several attributes is not supported");
  TemplateValue::Members keyed;
  for (const TemplateValue& item : ItemsOf(input)) {
    const TemplateValue key = Follow(item, path);
    Spend(4);
    keyed.emplace_back(
        key.is(Kind::kString) && !case_sensitive.IsTrue() ? TemplateValue(Lower(key.text())) : key,
        item);
  }
  return keyed;
}

TemplateValue Sorted(TemplateValue::Members keyed, const TemplateValue& reverse) {
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    if (a.first == b.first) return false;  // Even where they have no order, as undefined ones.
    return reverse.IsTrue() ? Less(b.first, a.first) : Less(a.first, b.first);
  });
  TemplateValue::Items items;
  for (const auto& [key, item] : keyed) items.push_back(item);
  return items;
}

// The filters `unique`, `min` and `max`.
TemplateValue Chosen(std::string_view name, const TemplateValue& input,
                     const Arguments& arguments) {
  const auto given =
      arguments.Bind({{"case_sensitive", false}, {"attribute", TemplateValue::None()}});
  const TemplateValue::Members keyed = Keyed(input, given[0], given[1]);
  constexpr auto kKey = &TemplateValue::Members::value_type::first;
  if (name != "unique") {
    if (keyed.empty()) return {};
    return name == "min" ? std::ranges::min_element(keyed, Less, kKey)->second
                         : std::ranges::max_element(keyed, Less, kKey)->second;
  }
  TemplateValue::Items items;
  for (auto one = keyed.begin(); one != keyed.end(); ++one) {
    if (std::ranges::find(keyed.begin(), one, one->first, kKey) == one)
      items.push_back(one->second);
  }
  return {std::move(items), Kind::kGenerator};
}

TemplateValue TakeFirst(Arguments& arguments) {
  Require(!arguments.positional.empty(), "an argument is missing");
  TemplateValue first = arguments.positional.front();
  arguments.positional.erase(arguments.positional.begin());
  return first;
}

TemplateValue Mapped(const TemplateValue& input, Arguments arguments) {
  TemplateValue::Items items = input.IsTrue() ? ItemsOf(input) : TemplateValue::Items();
  if (arguments.positional.empty()) {
    const auto given = arguments.Bind({{"attribute"}, {"default", TemplateValue::None()}});
    for (TemplateValue& item : items) {
      item = Follow(item, given[0]);
      if (item.is(Kind::kUndefined) && !given[1].is(Kind::kNone)) item = given[1];
    }
  } else {
    const TemplateValue filter = TakeFirst(arguments);
    // That would recurse once for each argument.
    Require(filter.text() != "map", "the filter 'map' is not supported within itself");
    for (TemplateValue& item : items) {
      Spend(arguments.positional.size() + arguments.named.size());
      item = ApplyFilter(filter.text(), item, arguments);
    }
  }
  return {std::move(items), Kind::kGenerator};
}

// The filters `select`, `reject`, `selectattr` and `rejectattr`.
TemplateValue Selected(std::string_view name, const TemplateValue& input, Arguments arguments) {
  const TemplateValue path = name.ends_with("attr") ? TakeFirst(arguments) : TemplateValue::None();
  const TemplateValue test =
      arguments.positional.empty() ? TemplateValue::None() : TakeFirst(arguments);
  TemplateValue::Items items = input.IsTrue() ? ItemsOf(input) : TemplateValue::Items();
  TemplateValue::Items kept;
  for (const TemplateValue& item : items) {
    const TemplateValue tested = Follow(item, path);
    const bool passes =
        test.is(Kind::kNone) ? tested.IsTrue() : ApplyTest(test.text(), tested, arguments);
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return {std::move(kept), Kind::kGenerator};
}

TemplateValue PairsOf(const TemplateValue& dict) {
  if (!dict.is(Kind::kDict)) dict.FailExpecting("a dict");
  return CallMethod(dict, "items", {});
}

std::optional<TemplateValue> ListFilterAlone(std::string_view name, const TemplateValue& input) {
  if (name == "list") return ItemsOf(input);
  if (name == "items")
    return TemplateValue(ItemsOf(input.is(Kind::kUndefined) ? input : PairsOf(input)),
                         Kind::kGenerator);
  if (name == "first" || name == "last") {
    const TemplateValue all = input.Iterated();
    if (all.items().empty()) return TemplateValue();
    return name == "first" ? all.items().front() : all.items().back();
  }
  if (name != "reverse") return std::nullopt;
  if (input.is(Kind::kString))
    return Slice(input, TemplateValue::None(), TemplateValue::None(), -1);
  TemplateValue::Items items = ItemsOf(input);
  std::ranges::reverse(items);
  return TemplateValue(std::move(items),
                       input.is(Kind::kGenerator) ? Kind::kList : Kind::kGenerator);
}

}  // namespace

std::optional<TemplateValue> ApplyListFilter(std::string_view name, const TemplateValue& input,
                                             const Arguments& arguments) {
  if (std::optional<TemplateValue> result = ListFilterAlone(name, input)) {
    arguments.Bind({});
    return result;
  }
  if (name == "join") {
    const auto given = arguments.Bind({{"d", ""}, {"attribute", TemplateValue::None()}});
    const TemplateValue::Items items = ItemsOf(input);
    std::string text;
    for (const TemplateValue& item : items) {
      if (&item != items.data()) Print(given[0], text);
      Print(Follow(item, given[1]), text);
    }
    return text;
  }
  if (name == "map") return Mapped(input, arguments);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return Selected(name, input, arguments);
  if (name == "unique" || name == "min" || name == "max") return Chosen(name, input, arguments);
  if (name == "sort") {
    const auto given = arguments.Bind(
        {{"reverse", false}, {"case_sensitive", false}, {"attribute", TemplateValue::None()}});
    return Sorted(Keyed(input, given[1], given[2]), given[0]);
  }
  if (name == "dictsort") {
    const auto given =
        arguments.Bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
    const std::string& by = given[1].text();
    Require(by == "key" || by == "value", "a dict is sorted by \"key\" or by \"value\"");
    return Sorted(Keyed(PairsOf(input), given[0], by == "key" ? 0 : 1), given[2]);
  }
  if (name != "sum") return std::nullopt;
  const auto given = arguments.Bind({{"attribute", TemplateValue::None()}, {"start", 0}});
  TemplateValue sum = given[1];
  for (const TemplateValue& item : ItemsOf(input))
    sum = Calculate("+", sum, Follow(item, given[0]));
  return sum;
}

}  // namespace lockstep::jinja
