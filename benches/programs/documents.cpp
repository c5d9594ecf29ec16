// documents COUNT: builds, prints, parses and searches JSON documents, which calls some 2,000 small functions.
#include <iostream>
#include <nlohmann/json.hpp>
#include <regex>

using nlohmann::json;

static size_t handle(int number) {
    static const std::regex field("\"k([0-9]+)\":\\[([0-9]+)");
    json document;
    for (int key = 0; key < 20; key++)
        document["k" + std::to_string(key)] = {number, key * 1.5, "v" + std::to_string(number), {{"x", key}}};
    std::string text = document.dump();
    json copy = json::from_cbor(json::to_cbor(json::parse(text)));
    size_t fields = std::distance(std::sregex_iterator(text.begin(), text.end(), field), std::sregex_iterator());
    try {
        if (number % 7 == 0)
            fields += json::parse("{unquoted").size();
    } catch (const json::parse_error &) {
        fields++;
    }
    return fields + (copy == document);
}

int main(int argc, char **argv) {
    size_t sum = 0;
    for (int number = 0; argc > 1 && number < atoi(argv[1]); number++)
        sum += handle(number);
    std::cout << sum << "\n";
}
