# The nested layouts that are read with no option. docs/own_data.md explains the keys, with which you can describe yours.
# A record takes the first layout whose fields it `has`, unless that one's `each` gives null.

# ShareGPT, LLaVA, Qwen-VL and OpenAI's content parts, with any number of turns.
- {has: [messages], each: turns(messages)}
- {has: [conversations], each: turns(conversations)}
- {has: [conversation], each: turns(conversation)}
# The Cauldron.
- {has: [texts], each: "texts[].{question: user, answer: assistant}"}
# ms-swift and Alpaca.
- {has: [query, response, images], answer: response}
- {has: [instruction, output, images], question: "[instruction, input][?@] | join(' ', @)", answer: output}
# Label Studio's JSON.
- {has: [data, annotations], each: "[merge(data, results(annotations))]"}
# Visual7W, whose `multiple_choices` are the wrong ones.
- {has: [qa_pairs], each: qa_pairs, choices: "multiple_choices && [multiple_choices, answer][]"}
# RSVQA lists every id in the file of every split.
- {has: [id, active], keep: "active != `false` || length(keys(@)) > `2`"}
# Any other list of questions under a photo.
- {has: [], each: questions_in(@)}
