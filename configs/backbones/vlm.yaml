# model_config.dpt.backbone, with `type: vlm`.

# A decoder-only chat model that AutoModelForImageTextToText loads, on the hub or in a folder.
weights: ${oc.env:VLM_WEIGHTS,HuggingFaceTB/SmolVLM-256M-Instruct}
# Of the frozen weights: float32, bfloat16, float16, or auto for as they are stored. null: auto with a GPU, else float32.
dtype: null
# frozen: the image tower runs for every batch. cached: once for each photo, which a few models cannot do.
tower: frozen
# true: the processor may cut a photo into tiles, which shows more and multiplies the cost.
tiles: false
# Any settings of the model's image processor, such as {size: {shortest_edge: 3136, longest_edge: 200704}}.
image_options: null
# The user's turn after the image: for p1, and for p2, which is the chance of "yes" against "no".
instruction: "{question}\nAnswer with a single word or phrase."
verification: "{question}\nProposed answer: {declaration}\nIs that right? Answer yes or no."
# How the model spells a listed answer in its reply. SmolVLM says "Red.". LoRA learns any spelling.
capitalize: true
full_stop: true
# Only LoRA trains, on every linear layer of the language model's upper `tuned_layers`. null is all.
lora_rank: 8
tuned_layers: null
gradient_checkpointing: false
# false takes the plain path, a whole pass for each text. A model that cannot share exactly takes it in any case.
share_prefixes: true
