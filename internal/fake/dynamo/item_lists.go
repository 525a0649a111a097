package dynamo

// Maps returns the maps in a list.
func (it Item) Maps(name string) (maps []Item) {
	for _, element := range it[name].elements {
		maps = append(maps, element.fields)
	}
	return maps
}
